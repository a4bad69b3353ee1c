-- What happens with time: holders die, leases and delays end, and messages expire.
--
-- No process watches the clock. Whoever looks at a queue tends it, and passes over any message
-- that another has locked, so tending waits for no application's transaction.

create function lq.end_abandoned_claims(q lq.queue) returns void language plpgsql as $$
declare
    claim record;
begin
    for claim in
        select m.sequence, m.token from lq.message m
        where m.queue = q.id and m.state = 'claimed' and lq.has_died(m.holder)
        order by m.rank, m.turn for update skip locked
    loop
        perform lq.give_back(claim.sequence, claim.token, 'counted', 0, 'its holder died');
    end loop;
end $$;

-- The claims of one dequeue or one receipt end together, in whatever queues they are.
create function lq.end_overdue_claims(q lq.queue, now bigint) returns void language plpgsql as $$
declare
    tokens bigint[] := array(
        select m.token from lq.message m
        where m.queue = q.id and m.state = 'claimed' and m.rank <= now
        order by m.rank, m.turn for update skip locked);
    claim record;
begin
    for claim in
        select held.* from lq.queue every, lateral (
            select m.sequence, m.token from lq.message m
            where m.queue = every.id and m.state = 'claimed' and m.token in (select unnest(tokens))
            order by m.rank, m.turn for update skip locked) held
        where tokens <> '{}'
    loop
        perform lq.give_back(claim.sequence, claim.token, 'counted', 0, 'its lease ran out');
    end loop;
end $$;

create function lq.expire_messages(q lq.queue, now bigint, at_most bigint) returns void
language plpgsql as $$
declare
    m record;
begin
    for m in
        select sequence, group_name from lq.message
        where queue = q.id and expires_at <= now and token is null order by expires_at limit at_most
    loop
        perform from lq.group_lock g where g.queue = q.id and g.name = m.group_name
        for update skip locked;
        continue when m.group_name is not null and not found;
        perform from lq.message where sequence = m.sequence and token is null
        for update skip locked;
        if found then
            perform lq.dead_letter(q, m.sequence, 'ttl: expired before it was consumed');
        end if;
    end loop;
end $$;

create function lq.end_delays(q lq.queue, now bigint, at_most bigint) returns void
language plpgsql as $$
begin
    perform lq.make_ready(q, due.sequence) from (
        select m.sequence from lq.message m
        where m.queue = q.id and m.state = 'delayed' and m.rank <= now
        order by m.rank, m.turn limit at_most for update skip locked) due;
    if found then
        perform lq.announce(q.name);
    end if;
end $$;

-- Runs `at_most` timers of each kind, or with a null all of them.
create function lq.tend(q lq.queue, at_most bigint) returns void language plpgsql as $$
declare
    now bigint := lq.now();
    due record;
begin
    -- Somebody who watches a dead queue may be the only one left to notice a death.
    if q.is_dead then
        perform lq.tend(origin, at_most) from lq.queue origin
        where origin.name = left(q.name, -length('.dead')) and not origin.is_dead;
    end if;
    -- Mostly there is nothing to do, and one statement finds that out.
    select claims.*,
        (select min(m.expires_at) from lq.message m where m.queue = q.id) <= now as has_expired,
        (select min(m.rank) from lq.message m
            where m.queue = q.id and m.state = 'delayed') <= now as is_due,
        (select min(ends_at) from lq.dedup_key) <= now as has_old_keys,
        exists (select from lq.ledger where queue = q.id offset 200) as has_long_ledger
    into due from (
        select bool_or(lq.has_died(m.holder)) as is_abandoned, min(m.rank) <= now as is_overdue
        from lq.message m where m.queue = q.id and m.state = 'claimed') claims;

    if due.is_abandoned then
        perform lq.end_abandoned_claims(q);
    end if;
    if due.is_overdue then
        perform lq.end_overdue_claims(q, now);
    end if;
    if due.has_expired then
        perform lq.expire_messages(q, now, at_most);
    end if;
    if due.is_due then
        perform lq.end_delays(q, now, at_most);
    end if;
    if due.has_old_keys then
        delete from lq.dedup_key where ctid = any (array(
            select ctid from lq.dedup_key where ends_at <= now order by ends_at
            limit 1000 for update skip locked));
    end if;
    if due.has_long_ledger then
        perform lq.fold_ledger(q);
    end if;
end $$;

-- A queue with none of its timers due, for a call that only looks. All null if there is none.
create function lq.settled(queue_name text) returns lq.queue language plpgsql as $$
declare
    q lq.queue;
    unused boolean := lq.set_durability(false);
begin
    select * into q from lq.queue where name = queue_name;
    if found then
        perform lq.tend(q, null);
    elsif queue_name like '%.dead' then
        -- Tending its origin can make it.
        perform lq.settled(left(queue_name, -length('.dead')));
        select * into q from lq.queue where name = queue_name;
    end if;
    return q;
end $$;

-- How long it is until something can happen in these queues that nobody will announce.
create function lq.time_to_next_timer(names text[], look_for_deaths bigint) returns bigint
language plpgsql as $$
declare
    now bigint := lq.now();
begin
    return (
        select min(least(
            (select min(m.rank) from lq.message m where m.queue = q.id and m.state = 'delayed'),
            (select min(m.expires_at) from lq.message m where m.queue = q.id and m.token is null),
            (select min(least(m.rank, now + look_for_deaths)) from lq.message m
             where m.queue = q.id and m.state = 'claimed'),
            (select lq.if_later(r.claimed_at + q.rate_window, now) from lq.rated_claim r
             where r.queue = q.id and r.number = lq.last_rated_claim(q) + 1 - q.rate_count)))
        from lq.queue q
        where q.name = any (names || array(select regexp_replace(unnest(names), '\.dead$', '')))
    ) - now;
end $$;
