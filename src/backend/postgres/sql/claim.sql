-- Dequeues and joins.

-- Who claims, and under which token. The lease is null unless the dequeue names one.
create type lq.claimant as (token bigint, holder bigint, lease bigint, host text, pid bigint);

-- A claim made for a holder that has died, as in a failover, would be taken away again at once.
create function lq.begin_claiming(claimant jsonb) returns lq.claimant language plpgsql as $$
declare
    c lq.claimant := jsonb_populate_record(null::lq.claimant, claimant);
    unused boolean := lq.set_durability(false);
begin
    if lq.has_died(c.holder) then
        perform lq.refuse('no_session');
    end if;
    return c;
end $$;

-- Consumers take turns at a queue that has limits, and when they need several messages at once.
create function lq.lock_consumers(q lq.queue) returns void language sql volatile
return pg_advisory_xact_lock(lq.lock_key('claim ' || q.id::text));

create function lq.has_limits(q lq.queue) returns boolean language sql immutable
return q.max_claimed > 0 or q.rate_count > 0;

create function lq.last_rated_claim(q lq.queue) returns bigint language plpgsql stable as $$
begin
    return coalesce((select max(number) from lq.rated_claim where queue = q.id), 0);
end $$;

-- How many of `wanted` claims a pause and max_claimed allow now, and how many the rate does too.
-- Under a rate of N, a claim may be made once the Nth before it has left the window.
create function lq.allowance(
    q lq.queue, wanted bigint, out apart_from_rate bigint, out in_all bigint)
language plpgsql as $$
declare
    oldest bigint;
    now bigint := lq.now();
begin
    apart_from_rate := case when q.paused then 0 else wanted end;
    if q.max_claimed > 0 then
        select greatest(0, least(apart_from_rate, q.max_claimed - count(*))) into apart_from_rate
        from lq.message where queue = q.id and state = 'claimed';
    end if;
    in_all := least(apart_from_rate, nullif(q.rate_count, 0));
    if q.rate_count > 0 then
        oldest := lq.last_rated_claim(q) + 1 - q.rate_count;
        select in_all - count(*) into in_all from lq.rated_claim
        where queue = q.id and number >= oldest and number < oldest + in_all
            and claimed_at + q.rate_window > now;
    end if;
end $$;

create function lq.count_against_rate(q lq.queue, now bigint) returns void language plpgsql as $$
begin
    insert into lq.rated_claim values (q.id, lq.last_rated_claim(q) + 1, now);
    delete from lq.rated_claim
    where queue = q.id and claimed_at + q.rate_window < now and number = any (array(
        select number from lq.rated_claim where queue = q.id order by number limit 2));
end $$;

-- Claims a message that the caller has locked, and gives the size of its body. The caller has
-- locked its group too, unless it is the head of one whose limit is 1.
create function lq.take(
    q lq.queue, number bigint, c lq.claimant, is_a_withdrawal boolean default false)
returns bigint language plpgsql as $$
declare
    now bigint := lq.now();
    length bigint := coalesce(c.lease, nullif(q.lease, 0));
    m record;
begin
    update lq.message set
        state = 'claimed', rank = coalesce(now + length, lq.never()), out_of_turn = false,
        due_at = null, token = c.token, holder = c.holder, lease = length, claimed_at = now,
        host = c.host, pid = c.pid
    where sequence = number
    returning octet_length(body) as bytes, group_name, tags ? 'lq.resumed' as is_resumed into m;
    if q.rate_count > 0 and not is_a_withdrawal and m.is_resumed is not true then
        perform lq.count_against_rate(q, now);
    end if;
    if m.group_name is not null and (q.group_limit <> 1 or is_a_withdrawal) then
        perform lq.advance_group(q.id, m.group_name);
    end if;
    return m.bytes;
end $$;

-- Locks a message that a search has found, unless it is another's by now, or has expired.
create function lq.lock_ready(q lq.queue, number bigint) returns boolean language plpgsql as $$
declare
    m record;
begin
    if q.group_limit <> 1 then
        perform lq.lock_group(q.id, group_name) from lq.message where sequence = number;
    end if;
    select state, expires_at into m from lq.message
    where sequence = number and token is null for update skip locked;
    return found and m.state = 'ready' and (m.expires_at <= lq.now()) is not true;
end $$;

-- From `at_least` to `at_most` messages, or it raises LQ001, by which the caller undoes it.
create function lq.take_several(
    q lq.queue, f lq.filter, front lq.place, at_least bigint, at_most bigint, c lq.claimant)
returns bigint[] language plpgsql as $$
declare
    -- Taking the head of a group can then make the next of that group ready.
    has_followers boolean := q.group_limit <> 1;
    start lq.place := front;
    taken bigint[] := '{}';
    bytes bigint := 0;
    sought bigint;
    had integer;
    candidates lq.place[];
    candidate lq.place;
begin
    loop
        had := cardinality(taken);
        -- Others may be claiming the first few.
        sought := case when f.id is null then at_most - had + 4 else 1 end;
        candidates := lq.find_ready(q.id, f, start, sought);
        exit when candidates is null
            or (not has_followers and had + cardinality(candidates) < at_least);
        foreach candidate in array candidates loop
            if lq.lock_ready(q, candidate.sequence) then
                bytes := bytes + lq.take(q, candidate.sequence, c);
                taken := array_append(taken, candidate.sequence);
                if cardinality(taken) = at_most
                    or (cardinality(taken) >= at_least and bytes >= 1 << 30) then
                    return taken;
                end if;
            end if;
        end loop;
        if has_followers and cardinality(taken) > had then
            start := lq.very_front();
        else
            exit when cardinality(candidates) < sought;
            start := (0, candidate.rank, candidate.turn + 1);
        end if;
    end loop;
    if cardinality(taken) between 1 and at_least - 1 then
        raise sqlstate 'LQ001';
    end if;
    return taken;
end $$;

create function lq.take_batch(
    q lq.queue, f lq.filter, floor bigint, at_least bigint, at_most bigint, c lq.claimant)
returns bigint[] language plpgsql as $$
declare
    largest bigint := least(nullif(q.max_claimed, 0), nullif(q.rate_count, 0));
    allowed record;
    front lq.place;
begin
    if at_least > largest then
        perform lq.refuse('batch_too_large', jsonb_build_array(q.name, at_least, largest));
    elsif q.paused then
        return '{}';
    elsif lq.has_limits(q) or at_least > 1 then
        perform lq.lock_consumers(q);
        allowed := lq.allowance(q, at_most);
        at_most := allowed.in_all;
        -- A run that wakes is exempt from the rate. Its workflow is also the value of lq.resumed.
        if at_most = 0 and allowed.apart_from_rate > 0 and f.any_of is not null then
            f.any_of := array(
                select jsonb_build_object('lq.resumed', t.value)
                from unnest(f.any_of) it, jsonb_each(it) t);
            at_most := 1;
        end if;
        if at_most < at_least then
            return '{}';
        end if;
    end if;
    select 0, rank, turn into front from lq.front(q.id, floor);
    if at_least = 1 then
        return lq.take_several(q, f, front, 1, at_most, c);
    end if;
    begin
        return lq.take_several(q, f, front, at_least, at_most, c);
    exception when sqlstate 'LQ001' then
        return '{}';
    end;
end $$;

-- Takes from the first of the queues that has enough. Tending costs as much as a claim, so a busy
-- handle asks for it only now and then. It is always done before the answer is that there is
-- nothing.
create function lq.claim(
    names text[], floors bigint[], tends boolean, conditions jsonb, at_least bigint, at_most bigint,
    claimant jsonb)
returns setof lq.delivery language plpgsql as $$
declare
    c lq.claimant := lq.begin_claiming(claimant);
    f lq.filter := jsonb_populate_record(null::lq.filter, conditions);
    q lq.queue;
    taken bigint[];
begin
    for i in 1 .. cardinality(names) loop
        select * into q from lq.queue where name = names[i];
        if found then
            if tends then
                perform lq.tend(q, 1000);
            end if;
            taken := lq.take_batch(q, f, floors[i], at_least, at_most, c);
        end if;
        if coalesce(taken, '{}') = '{}' then
            q := lq.settled(names[i]);
            continue when q.id is null;
            taken := lq.take_batch(q, f, floors[i], at_least, at_most, c);
        end if;
        if taken <> '{}' then
            return query select * from lq.deliver(taken);
            return;
        end if;
    end loop;
end $$;

-- One message of each queue, all with the same value for `tag`.
create function lq.claim_set(names text[], tag text, claimant jsonb) returns setof lq.delivery
language plpgsql as $$
declare
    c lq.claimant := lq.begin_claiming(claimant);
    queues lq.queue[] := array(select lq.settled(name) from unnest(names) name);
    queue_ids integer[] := array(select id from unnest(queues));
    q lq.queue;
    value text;
    numbers bigint[];
begin
    if array_position(queue_ids, null) is not null then
        return;
    end if;
    for q in select * from lq.queue where id = any (queue_ids) order by id loop
        perform lq.lock_consumers(q);
        if (lq.allowance(q, 1)).in_all = 0 then
            return;
        end if;
    end loop;
    -- It goes round again if a plain dequeue has been quicker.
    loop
        value := lq.find_pair(queue_ids, tag);
        exit when value is null;
        numbers := array(
            select t.sequence from unnest(queue_ids) id, lq.first_tagged(id, tag, value) t);
        if cardinality(queues) = (
            select count(*) from unnest(numbers) number
            where lq.lock_unclaimed(number) and lq.state_of(number) = 'ready')
        then
            for i in 1 .. cardinality(queues) loop
                perform lq.take(queues[i], numbers[i], c);
            end loop;
            return query select * from lq.deliver(numbers);
            return;
        end if;
    end loop;
end $$;

-- As of now, and not of the beginning of the statement that asks.
create function lq.state_of(number bigint) returns lq.state language plpgsql as $$
begin
    return (select state from lq.message where sequence = number);
end $$;

-- One message, even if it is delayed. A withdrawal takes it whatever the queue's limits, and even
-- from behind its group.
create function lq.claim_address(address jsonb, is_a_withdrawal boolean, claimant jsonb)
returns setof lq.delivery language plpgsql as $$
declare
    c lq.claimant := lq.begin_claiming(claimant);
    a lq.address := jsonb_populate_record(null::lq.address, address);
    q lq.queue := lq.settled(a.queue);
    number bigint := lq.find_address(q.id, a);
    allowed record;
begin
    if number is not null and lq.has_limits(q) and not is_a_withdrawal then
        perform lq.lock_consumers(q);
    end if;
    if number is null or not lq.lock_unclaimed(number) then
        return;
    end if;
    allowed := lq.allowance(q, 1);
    if is_a_withdrawal or (
        select state <> 'behind' and 1 = case
            when tags ? 'lq.resumed' then allowed.apart_from_rate else allowed.in_all end
        from lq.message where sequence = number)
    then
        perform lq.take(q, number, c, is_a_withdrawal);
        return query select * from lq.deliver(array[number]);
    end if;
end $$;

-- Whether a dequeue would find something in one of the queues.
create function lq.has_ready(names text[], conditions jsonb) returns boolean language plpgsql as $$
declare
    f lq.filter := jsonb_populate_record(null::lq.filter, conditions);
    name text;
    q lq.queue;
begin
    foreach name in array names loop
        q := lq.settled(name);
        if lq.find_ready(q.id, f, lq.very_front(), 1) is not null
            and (lq.allowance(q, 1)).in_all = 1 then
            return true;
        end if;
    end loop;
    return false;
end $$;
