-- Claims that end without a commit, or go on longer. A claim is [SEQUENCE, TOKEN] in JSON.

create function lq.claims_in(claims jsonb) returns table (sequence bigint, token bigint)
language sql immutable as $$
    select (claim ->> 0)::bigint, (claim ->> 1)::bigint from jsonb_array_elements(claims) claim
$$;

-- A message keeps its last five.
create function lq.record_failure(number bigint, cause text) returns void language plpgsql as $$
begin
    with failed as (
        update lq.message set failures =
            case when jsonb_array_length(failures) >= 5 then failures - 0
                else coalesce(failures, '[]') end
            || jsonb_build_object('at', lq.now(), 'host', host, 'pid', pid, 'cause', cause)
        where sequence = number returning queue)
    insert into lq.ledger (queue, failed) select queue, 1 from failed;
end $$;

-- The pause after so many `failures`. It doubles, and is shortened at random by up to half.
create function lq.backoff(q lq.queue, failures bigint, is_a_job boolean) returns bigint
language plpgsql as $$
declare
    first numeric := lq.setting(q.settings, 'backoff', case when is_a_job then 1000000 else 0 end);
    longest bigint := lq.setting(q.settings, 'max_backoff', 3600000000);
    whole bigint := least(
        first * 2::numeric ^ least(failures - 1, 63), nullif(longest, 0), 1::bigint << 61);
begin
    return whole - floor(random() * (whole / 2))::bigint;
end $$;

-- `retry` is 'uncounted', 'counted' or 'failed_job'. A `delay` replaces the backoff.
create function lq.give_back(number bigint, held_by bigint, retry text, delay bigint, cause text)
returns void language plpgsql as $$
declare
    m record;
    q lq.queue;
    max_attempts bigint;
    new_due_at bigint;
begin
    select queue, group_name, failed_attempts into m from lq.message
    where sequence = number and token = held_by for update;
    if not found then
        return;
    end if;
    select * into q from lq.queue where id = m.queue;
    if retry <> 'uncounted' then
        m.failed_attempts := least(m.failed_attempts + 1, 4294967294);
        perform lq.record_failure(number, cause);
        max_attempts := lq.setting(
            q.settings, 'max_attempts', case retry when 'failed_job' then 5 else 20 end);
        if not q.is_dead and max_attempts between 1 and m.failed_attempts then
            perform lq.dead_letter(q, number, format('max_attempts (%s): %s', max_attempts, cause));
            return;
        end if;
        delay := coalesce(delay, lq.backoff(q, m.failed_attempts, retry = 'failed_job'));
    end if;
    new_due_at := lq.now() + nullif(delay, 0);
    perform lq.lock_group(q.id, m.group_name);
    update lq.message set
        state = lq.state_in(q, tags, new_due_at), rank = lq.rank_in(q, tags, new_due_at, priority),
        turn = sequence, out_of_turn = lq.state_in(q, tags, new_due_at) = 'ready',
        due_at = new_due_at,
        failed_attempts = m.failed_attempts, was_claimed = true, token = null, holder = null
    where sequence = number;
    perform lq.advance_group(q.id, m.group_name, number), lq.announce(q.name);
end $$;

create function lq.release(claims jsonb, retry text, delay bigint, cause text) returns void
language plpgsql as $$
begin
    perform lq.set_durability(false);
    perform lq.give_back(c.sequence, c.token, retry, delay, cause) from lq.claims_in(claims) c;
end $$;

-- Restarts the leases of `claims`, for `length` or each for its own. Gives the shortest.
create function lq.extend(claims jsonb, length bigint) returns bigint language plpgsql as $$
declare
    claim record;
    its_length bigint;
    shortest bigint;
begin
    perform lq.set_durability(false);
    for claim in select * from lq.claims_in(claims) loop
        select coalesce(length, lease) into its_length from lq.message
        where sequence = claim.sequence and token = claim.token;
        if its_length is not null then
            update lq.message set lease = its_length, rank = lq.now() + its_length
            where sequence = claim.sequence and token = claim.token;
        end if;
        if not found then
            perform lq.refuse('lost');
        end if;
        shortest := least(shortest, its_length);
    end loop;
    return shortest;
end $$;

-- Each claim that was not yet the receipt's starts a fresh lease. A receipt is synced, since its
-- holder goes on working through a failover.
create function lq.detach(claims jsonb, receipt bigint, default_lease bigint, syncs boolean)
returns void language plpgsql as $$
declare
    claim record;
    length bigint;
begin
    perform lq.set_durability(syncs);
    for claim in select * from lq.claims_in(claims) loop
        select coalesce(m.lease, (select nullif(q.lease, 0) from lq.queue q where q.id = m.queue),
            default_lease)
        into length from lq.message m
        where m.sequence = claim.sequence and m.token = claim.token for update;
        if not found then
            perform lq.refuse('lost');
        end if;
        update lq.message
        set token = receipt, holder = null, lease = length, rank = lq.now() + length
        where sequence = claim.sequence and token <> receipt;
    end loop;
end $$;

create function lq.resume(receipt bigint) returns setof bigint language plpgsql as $$
declare
    queue_ids integer[] := array(
        select queue from lq.message where token = receipt and token < 0 order by turn);
begin
    perform lq.settled(name) from lq.queue where id = any (queue_ids);
    return query select sequence from lq.message where token = receipt and token < 0 order by turn;
end $$;
