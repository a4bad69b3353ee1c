-- Reading messages, and moving or deleting those that are unclaimed.

create type lq.delivery as (
    queue text, sequence bigint, token bigint, state text, rank bigint, turn bigint,
    id uuid, priority integer, failed_attempts bigint, enqueued_at bigint, due_at bigint,
    tags jsonb, failures jsonb, body bytea);

-- In the order of `numbers`.
create function lq.deliver(numbers bigint[]) returns setof lq.delivery language sql stable as $$
    select found.* from unnest(numbers) number, lateral (
        select (select q.name from lq.queue q where q.id = m.queue), m.sequence, m.token,
            m.state::text, m.rank, m.turn, m.id, m.priority, m.failed_attempts, m.enqueued_at,
            m.due_at, m.tags, m.failures, m.body
        from lq.message m where m.sequence = number limit 1) found
$$;

create function lq.claimed_messages(claims jsonb) returns setof lq.delivery language plpgsql as $$
begin
    return query select * from lq.deliver(array(select sequence from lq.claims_in(claims)));
end $$;

-- It ends after `how_many` messages or 16 MiB, with a row of nulls if there are more.
create function lq.page(
    queue_id integer, f lq.filter, state lq.state, start lq.place, how_many bigint)
returns setof lq.delivery language plpgsql stable as $$
declare
    wanted bigint := case when f.id is null then how_many + 1 else 1 end;
    bytes bigint := 0;
    m lq.delivery;
begin
    for m in select * from lq.deliver(lq.find_unclaimed(queue_id, f, state, start, wanted)) loop
        if how_many = 0 or bytes >= 16 << 20 then
            return next null;
            return;
        end if;
        how_many := how_many - 1;
        bytes := bytes + octet_length(m.body);
        return next m;
    end loop;
end $$;

create function lq.peek(
    queue_name text, conditions jsonb, state text, rank bigint, turn bigint, how_many bigint)
returns setof lq.delivery language plpgsql as $$
declare
    q lq.queue := lq.settled(queue_name);
    f lq.filter := jsonb_populate_record(null::lq.filter, conditions);
begin
    return query select * from lq.page(q.id, f, state::lq.state, (0, rank, turn), how_many);
end $$;

-- Whether the message is claimed. No row if it is in none of the queues.
create function lq.is_claimed(names text[], wanted uuid)
returns setof boolean language plpgsql as $$
begin
    return query
    select m.token is not null from lq.message m
    where m.queue = any (array(select id from lq.queue where name = any (names))) and m.id = wanted
    limit 1;
end $$;

-- Whether the message is delayed. No row if it is claimed or gone.
create function lq.locate(address jsonb) returns setof boolean language plpgsql as $$
declare
    a lq.address := jsonb_populate_record(null::lq.address, address);
    q lq.queue := lq.settled(a.queue);
    now bigint := lq.now();
begin
    return query
    select lq.if_later(m.due_at, now) is not null from lq.message m
    where m.sequence = (select lq.find_address(q.id, a));
end $$;

create function lq.claims() returns table (
    queue text, id uuid, failed_attempts bigint, pid bigint, host text, token bigint,
    claimed_at bigint, lease_left bigint, tags jsonb)
language plpgsql as $$
begin
    perform lq.settled(q.name) from lq.queue q
    where (select true from lq.message m where m.queue = q.id and m.state = 'claimed' limit 1);
    return query
    select q.name::text collate "default", held.* from lq.queue q, lateral (
        select m.id, m.failed_attempts, m.pid, m.host, m.token, m.claimed_at,
            nullif(m.rank, lq.never()) - lq.now(), coalesce(m.tags, '{}')
        from lq.message m where m.queue = q.id and m.state = 'claimed'
        order by m.rank, m.turn) held;
end $$;

-- What a move or a purge is to take. In this order, each group keeps its own. Messages from the
-- `horizon` on came after it began. A null sets that to now.
create function lq.plan_transfer(
    queue_name text, conditions jsonb, how_many bigint, inout horizon bigint, out numbers bigint[])
language plpgsql as $$
declare
    q lq.queue := lq.settled(queue_name);
    f lq.filter := jsonb_populate_record(null::lq.filter, conditions);
begin
    horizon := coalesce(horizon, lq.last_number() + 1);
    numbers := array(
        select number
        from unnest(lq.find_unclaimed(q.id, f, 'ready', lq.very_front(), how_many)) number
        where number < horizon);
end $$;

-- Moves the messages, or with no `target_name` deletes them. A move drops none to make room: it
-- stops, and gives the max_length that it has met.
create function lq.transfer(
    queue_name text, numbers bigint[], target_name text, syncs boolean, out count bigint,
    out full_at bigint)
language plpgsql as $$
declare
    target lq.queue;
    room bigint;
    number bigint;
begin
    perform lq.set_durability(syncs);
    count := 0;
    if target_name is not null then
        target := lq.open_queue(target_name);
        room := case when target.max_length > 0 then target.max_length - lq.lock_length(target) end;
    end if;
    foreach number in array numbers loop
        if count >= room then
            full_at := target.max_length;
            exit;
        elsif target_name is null then
            count := count + lq.discard(number)::integer;
        elsif lq.lock_unclaimed(number) then
            perform lq.readmit(number, target, null);
            count := count + 1;
        end if;
    end loop;
    insert into lq.ledger (queue, departed) select id, count from lq.queue where name = queue_name;
    perform lq.count_admitted(target, count), lq.announce(target_name);
end $$;
