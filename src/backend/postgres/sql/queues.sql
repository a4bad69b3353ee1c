-- Queues: making, configuring, counting and removing them.

-- Whoever adds to a queue shares this lock. Queues share 64 of them, since locks are few.
create function lq.admission_lock(name text) returns bigint language sql stable
return lq.lock_key('admit ' || (hashtext(name) & 63)::text);

-- A queue to add messages to, made if need be. It stays, and so does its max_length.
create function lq.open_queue(wanted text) returns lq.queue language plpgsql as $$
declare
    q lq.queue;
begin
    if not pg_try_advisory_xact_lock_shared(lq.admission_lock(wanted)) then
        perform pg_advisory_xact_lock_shared(lq.admission_lock(wanted));
    end if;
    select * into q from lq.queue where name = wanted;
    if not found then
        insert into lq.queue (name) values (wanted) on conflict do nothing;
        select * into q from lq.queue where name = wanted;
    elsif current_setting('transaction_isolation') <> 'read committed' then
        -- This fails if the snapshot shows a queue that has since been changed or removed.
        perform from lq.queue where id = q.id for share;
    end if;
    return q;
end $$;

create function lq.fold_ledger(q lq.queue) returns void language plpgsql as $$
begin
    with folded as (
        delete from lq.ledger l
        where l.ctid = any (
            array(select ctid from lq.ledger where queue = q.id for update skip locked))
        returning l.*)
    insert into lq.ledger
    select q.id, sum(departed), sum(committed), sum(failed), sum(dead_lettered), sum(dropped)
    from folded having count(*) > 0;
end $$;

-- The length of a queue that has a max_length. Nobody else can add to it until we have committed.
create function lq.lock_length(q lq.queue) returns bigint language plpgsql as $$
declare
    entered bigint;
    gone bigint;
    entries bigint;
begin
    select admitted into entered from lq.queue where id = q.id for no key update;
    select coalesce(sum(departed), 0), count(*) into gone, entries from lq.ledger
    where queue = q.id;
    if entries > 100 then
        perform lq.fold_ledger(q);
    end if;
    return entered - gone;
end $$;

create function lq.count_admitted(q lq.queue, added bigint) returns void language plpgsql as $$
begin
    update lq.queue set admitted = admitted + added where id = q.id and q.max_length > 0;
end $$;

create type lq.counts as (
    ready bigint, claimed bigint, delayed bigint, retrying bigint, behind bigint,
    enqueued bigint, committed bigint, failed bigint, dead_lettered bigint, dropped bigint);

create function lq.counts_of(wanted integer) returns setof lq.counts language sql stable as $$
    select held.ready, held.claimed, held.delayed, held.retrying, held.behind,
        (held.length + coalesce(l.departed, 0))::bigint,
        coalesce(l.committed, 0)::bigint, coalesce(l.failed, 0)::bigint,
        coalesce(l.dead_lettered, 0)::bigint, coalesce(l.dropped, 0)::bigint
    from (
        select count(*) as length,
            count(*) filter (where state = 'ready') as ready,
            count(*) filter (where state = 'claimed') as claimed,
            count(*) filter (where state = 'delayed') as delayed,
            count(*) filter (where state = 'delayed' and was_claimed) as retrying,
            count(*) filter (where state = 'behind') as behind
        from lq.message where queue = wanted) held, (
        select sum(departed) as departed, sum(committed) as committed, sum(failed) as failed,
            sum(dead_lettered) as dead_lettered, sum(dropped) as dropped
        from lq.ledger where queue = wanted) l
$$;

create function lq.stats(queue_name text) returns setof lq.counts language plpgsql as $$
declare
    q lq.queue := lq.settled(queue_name);
begin
    return query select * from lq.counts_of(q.id);
end $$;

-- The first ready message of each priority.
create function lq.heads(wanted integer)
returns table (sequence bigint, turn bigint, enqueued_at bigint)
language sql stable as $$
    with recursive head as (
        (select m.rank, m.sequence, m.turn, m.enqueued_at from lq.message m
         where m.queue = wanted and m.state = 'ready' order by m.rank, m.turn limit 1)
        union all
        select next.* from head, lateral (
            select m.rank, m.sequence, m.turn, m.enqueued_at from lq.message m
            where m.queue = wanted and m.state = 'ready' and m.rank > head.rank
            order by m.rank, m.turn limit 1) next)
    select sequence, turn, enqueued_at from head
$$;

create function lq.oldest_age(queue_name text) returns bigint language plpgsql as $$
declare
    q lq.queue := lq.settled(queue_name);
begin
    return lq.now() - (select min(enqueued_at) from lq.heads(q.id));
end $$;

create function lq.queue_names() returns setof text language sql stable as $$
    select name from lq.queue order by name
$$;

-- No row if there is no such queue.
create function lq.settings_of(queue_name text) returns setof jsonb language sql stable as $$
    select settings from lq.queue where name = queue_name
$$;

-- A null among the `changes` restores a default.
create function lq.configure(queue_name text, changes jsonb, features text[]) returns void
language plpgsql as $$
declare
    before lq.queue;
    q lq.queue;
    group_name text;
begin
    perform lq.set_durability(true);
    if changes ? 'max_length' then
        -- Those who are adding to it, and keep no count, must finish first.
        perform pg_advisory_xact_lock(lq.admission_lock(queue_name));
    end if;
    before := lq.open_queue(queue_name);
    insert into lq.feature select unnest(features) on conflict do nothing;
    update lq.queue set settings = jsonb_strip_nulls(settings || changes) where id = before.id
    returning * into q;
    if changes ? 'max_length' and q.max_length > 0 then
        update lq.queue set admitted = (select enqueued from lq.counts_of(q.id)) where id = q.id;
    end if;
    if changes ? 'group_limit' then
        for group_name in select g.name from lq.group_lock g where g.queue = q.id
            order by g.name loop
            perform lq.lock_group(q.id, group_name), lq.advance_group(q.id, group_name);
        end loop;
    end if;
    perform lq.announce(queue_name);
end $$;

create function lq.check_removable(queue_name text) returns void language plpgsql as $$
declare
    q lq.queue := lq.settled(queue_name);
    claimed bigint := (select count(*) from lq.message where queue = q.id and state = 'claimed');
begin
    if q.id is null then
        perform lq.refuse('no_queue', to_jsonb(queue_name));
    elsif claimed > 0 then
        perform lq.refuse('claimed', jsonb_build_array(queue_name, claimed));
    end if;
end $$;

create function lq.remove_queue(queue_name text) returns void language plpgsql as $$
declare
    removed integer;
begin
    perform lq.set_durability(true), pg_advisory_xact_lock(lq.admission_lock(queue_name));
    delete from lq.queue where name = queue_name returning id into removed;
    if exists (select from lq.message where queue = removed) then
        perform lq.refuse('in_use', to_jsonb(queue_name));
    end if;
    delete from lq.ledger where queue = removed;
    delete from lq.dedup_key where queue = removed;
    delete from lq.rated_claim where queue = removed;
end $$;
