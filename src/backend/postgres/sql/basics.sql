-- The clock, numbers, locks and refusals.
--
-- The functions in these files are written for READ COMMITTED, in which each statement sees what
-- was committed before it began. So one that follows the taking of a lock sees all that the lock's
-- last holder did. Under an application's stricter isolation they are right too, or fail to
-- serialize, because what an enqueue depends on is locked by updating a row.

create function lq.now() returns bigint language sql volatile
return (date_part('epoch', clock_timestamp()) * 1000000)::bigint;

-- The rank of a claim that has no lease.
create function lq.never() returns bigint language sql immutable
return 9223372036854775807;

-- The transaction gets its id first, which `floors.sql` relies on.
create function lq.next_number() returns bigint language sql volatile
return case when pg_current_xact_id() is not null then nextval($name$lq.numbers$name$) end;

create function lq.last_number() returns bigint language sql volatile
return coalesce(pg_sequence_last_value($name$lq.numbers$name$), 0);

-- A UUIDv7.
create function lq.new_id() returns uuid language sql volatile
return overlay(
    overlay(replace(gen_random_uuid()::text, '-', '') placing '7' from 13)
    placing lpad(to_hex(lq.now() / 1000), 12, '0') from 1)::uuid;

-- The key of an advisory lock, which differs from store to store.
create function lq.lock_key(name text) returns bigint language sql stable
return hashtextextended(name, $name$lq.store$name$::regclass::oid::bigint);

-- The lock can be had only if the session that held it has ended.
create function lq.has_died(holder bigint) returns boolean language sql volatile
return pg_try_advisory_xact_lock_shared(holder);

-- Whether this transaction waits for the disk, whatever the server's default. If that is stricter
-- than 'on', it stays. A claim needs no sync: if a crash undoes it, its holder is told.
create function lq.set_durability(syncs boolean) returns boolean language sql volatile
return case
    when not syncs then set_config('synchronous_commit', 'off', true)
    when current_setting('synchronous_commit') = 'off'
        then set_config('synchronous_commit', 'on', true)
    end is not null;

-- The client words the error from the name of the `refusal` and its `facts`.
create function lq.refuse(refusal text, facts jsonb default '{}') returns void
language plpgsql as $$
begin
    raise sqlstate 'LQ000' using message = refusal, detail = jsonb_build_object(refusal, facts);
end $$;

create function lq.features() returns text[] language sql stable
return array(
    select f.name from lq.feature f
    union
    select convert_from(e.key, 'UTF8') from lq.entry e where e.table_name = 'lq.features');
