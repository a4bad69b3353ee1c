-- The three commonest calls, each in as few statements as can be, and with no JSON to parse.
-- Each does what its general function would, and calls that for any queue that is not plain.

-- `lq.commit` of one message that has nothing but a body.
create function lq.commit_body(
    queue_name text, its_id uuid, bytes bytea, syncs boolean,
    out duplicates uuid[], out topics text[])
language plpgsql as $$
declare
    unused boolean := lq.set_durability(syncs);
    now bigint := lq.now();
    number bigint;
begin
    if pg_try_advisory_xact_lock_shared(lq.admission_lock(queue_name)) then
        number := lq.next_number();
        insert into lq.message (
            sequence, queue, state, rank, turn, out_of_turn, id, priority, enqueued_at, body)
        select number, q.id, 'ready', 0, number, false, its_id, 0, now, bytes
        from lq.queue q where q.name = queue_name and q.max_length = 0 and q.copy_to is null
        returning '{}', array(
            select w.topic from lq.waiter w where w.topic = queue_name and w.until > now)
        into duplicates, topics;
    end if;
    if duplicates is null then
        select * into duplicates, topics from lq.commit(
            jsonb_build_object('enqueues', jsonb_build_array(jsonb_build_array(
                queue_name,
                jsonb_build_array(jsonb_build_object('id', its_id, 'body', 1, 'priority', 0))))),
            array[bytes], syncs);
    end if;
end $$;

-- `lq.commit` of one claim.
create function lq.commit_claim(
    number bigint, its_token bigint, syncs boolean, out duplicates uuid[], out topics text[])
language plpgsql as $$
declare
    unused boolean := lq.set_durability(syncs);
    queue_id integer;
begin
    delete from lq.message m
    where m.sequence = number and m.token = its_token and m.group_name is null
        and (select q.max_claimed = 0 from lq.queue q where q.id = m.queue)
    returning m.queue into queue_id;
    if found then
        insert into lq.ledger (queue, departed, committed) values (queue_id, 1, 1);
        duplicates := '{}';
    else
        select * into duplicates, topics from lq.commit(
            jsonb_build_object('claims', jsonb_build_array(jsonb_build_array(number, its_token))),
            '{}', syncs);
    end if;
end $$;

-- `lq.claim` of any one message from one queue, with no lease of its own and no tending.
create function lq.claim_next(
    queue_name text, floor bigint, its_token bigint, its_holder bigint, its_host text,
    its_pid bigint)
returns setof lq.delivery language plpgsql as $$
declare
    unused boolean := lq.set_durability(false);
    is_alive boolean := not lq.has_died(its_holder);
    now bigint := lq.now();
begin
    return query
    update lq.message m set
        state = 'claimed', rank = lq.never(), due_at = null, token = its_token,
        holder = its_holder, claimed_at = now, lease = null, host = its_host, pid = its_pid
    where m.sequence = (
        select next.sequence from lq.queue q, lateral (
            select r.sequence from lq.message r
            where r.queue = q.id and r.state = 'ready' and r.rank = 0 and r.turn >= floor
                and (r.expires_at <= now) is not true
            order by r.turn limit 1 for update skip locked) next
        where q.name = queue_name and is_alive and not q.paused and q.max_claimed = 0
            and q.rate_count = 0 and q.group_limit = 1 and q.lease = 0
            and (select true from lq.message ahead where ahead.queue = q.id and ahead.out_of_turn
                order by ahead.rank, ahead.turn limit 1) is null)
    returning queue_name, m.sequence, m.token, m.state::text, m.rank, m.turn, m.id, m.priority,
        m.failed_attempts, m.enqueued_at, m.due_at, m.tags, m.failures, m.body;
    if not found then
        return query select * from lq.claim(
            array[queue_name], array[floor], false, '{}', 1, 1, jsonb_build_object(
                'token', its_token, 'holder', its_holder, 'host', its_host, 'pid', its_pid));
    end if;
end $$;
