-- Telling those who wait.
--
-- NOTIFY holds a lock for the whole server until its transaction has been synced. So it is sent
-- only for a topic that somebody waits for, and after a synced commit rather than in it. A wake-up
-- can be missed, if the waiter came during that commit or its sender dies. Waiters also look again
-- by themselves, soon at first and then every second.
--
-- A queue's topic is its name, and a row's is TABLE/KEY, with the key in hexadecimal.

create function lq.subscribe(topics text[], length bigint) returns void language plpgsql as $$
declare
    now bigint := lq.now();
begin
    perform lq.set_durability(false);
    insert into lq.waiter select distinct unnest(topics), now + length order by 1
    on conflict (topic) do update set until = excluded.until;
    -- Now and then, since it reads the whole table.
    if random() < 0.02 then
        delete from lq.waiter w where w.topic = any (array(
            select old.topic from lq.waiter old where old.until < now for update skip locked));
    end if;
end $$;

-- From here on, `announce` only gathers topics. `held_back` gives them, for a later `notify`.
create function lq.hold_back() returns boolean language sql volatile
return set_config('libqueue.held_back', '{}', true) is not null;

create function lq.held_back() returns text[] language sql volatile
return nullif(current_setting('libqueue.held_back', true), '')::text[];

create function lq.announce(variadic topics text[]) returns void language plpgsql as $$
declare
    now bigint := lq.now();
    awaited text[];
begin
    awaited := array(
        select w.topic from lq.waiter w where w.topic = any (topics) and w.until > now);
    if awaited = '{}' or awaited <@ lq.held_back() then
        return;
    elsif lq.held_back() is null then
        perform pg_notify('libqueue', topic) from unnest(awaited) topic;
    else
        perform set_config('libqueue.held_back', (lq.held_back() || awaited)::text, true);
    end if;
end $$;

create function lq.notify(topics text[]) returns void language plpgsql as $$
begin
    perform lq.set_durability(false), pg_notify('libqueue', topic) from unnest(topics) topic;
end $$;
