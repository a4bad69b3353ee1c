-- What programs may use. These names, arguments and columns stay in every later version.

create function lq.check_that(holds boolean, complaint text, variadic facts text[] default '{}')
returns void language plpgsql as $$
begin
    if holds is not true then
        raise invalid_parameter_value using message = format(complaint, variadic facts);
    end if;
end $$;

create function lq.check_tag(name text, value jsonb) returns void language plpgsql as $$
begin
    perform
        lq.check_that(octet_length(name) between 1 and 64, 'a tag''s key must have 1 to 64 bytes'),
        lq.check_that(name not like 'lq.%', 'the tag %L is reserved', name),
        lq.check_that(
            jsonb_typeof(value) = 'string', 'the value of the tag %L must be a string', name),
        lq.check_that(octet_length(value #>> '{}') <= 255, 'the tag %L has over 255 bytes', name);
end $$;

create function lq.microseconds(length interval) returns bigint language sql immutable
return extract(epoch from length) * 1000000;

create function lq.as_time(microseconds bigint) returns timestamptz language sql stable
return to_timestamp(microseconds / 1000000) + microseconds % 1000000 * interval '1 microsecond';

-- Adds a message when the calling transaction commits. Gives its id, or null for a duplicate.
create function lq.enqueue(
    queue text, body bytea, tags jsonb default null, priority integer default 0,
    delay interval default null, at timestamptz default null, ttl interval default null,
    group_name text default null, key text default null, replace boolean default false)
returns uuid language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    id uuid := lq.new_id();
    admissions lq.admissions;
begin
    tags := coalesce(tags, '{}');
    perform
        lq.check_that(
            octet_length(regexp_replace(queue, '\.dead$', '')) <= 200
                and queue not in ('', '.', '..') and queue !~ '[/\x01-\x1f\x7f-\x9f]',
            '%L is not a queue name, which has 1 to 200 bytes, and no "/" or control character',
            queue),
        lq.check_that(queue not like 'lq.%', 'the queue %L is reserved', queue),
        lq.check_that(body is not null, 'the body cannot be null'),
        lq.check_that(octet_length(body) <= 256 << 20, 'the body is over the limit of 256 MiB'),
        lq.check_that(
            jsonb_typeof(tags) = 'object', 'tags must be an object, such as {"kind": "image"}'),
        lq.check_that(delay is null or delay >= '0', 'a delay cannot be negative'),
        lq.check_that(delay is null or at is null, 'give a delay or a time, not both'),
        lq.check_that(at is null or isfinite(at), 'the time must be finite'),
        lq.check_that(ttl is null or ttl > '0', 'a ttl must be longer than zero'),
        lq.check_that(group_name is null or octet_length(group_name) between 1 and 255,
            'a group''s name must have 1 to 255 bytes'),
        lq.check_that(
            key is null or octet_length(key) between 1 and 400, 'a key must have 1 to 400 bytes'),
        lq.check_that(key is not null or replace is not true, 'replace needs a key');
    perform lq.check_that(
        count(lq.check_tag(t.key, t.value)::text) <= 32, 'a message can have 32 tags')
    from jsonb_each(tags) t;

    tags := tags || jsonb_strip_nulls(jsonb_build_object('lq.group', group_name));
    admissions := lq.add_all(queue, jsonb_build_array(jsonb_build_object(
        'id', id, 'body', 1, 'tags', nullif(tags, '{}'), 'priority', coalesce(priority, 0),
        'delay', lq.microseconds(delay), 'due_at', lq.microseconds(at - 'epoch'),
        'ttl', lq.microseconds(ttl), 'key', '\x' || encode(convert_to(key, 'UTF8'), 'hex'),
        'dedups', key is not null, 'replaces', replace)), array[body], ('{}', '{}'));
    perform lq.check_room(admissions.lengths);
    return case when admissions.duplicates = '{}' then id end;
end $$;

create function lq.enqueue(
    queue text, body text, tags jsonb default null, priority integer default 0,
    delay interval default null, at timestamptz default null, ttl interval default null,
    group_name text default null, key text default null, replace boolean default false)
returns uuid language sql volatile
return lq.enqueue(
    queue, convert_to(body, 'UTF8'), tags, priority, delay, at, ttl, group_name, key, replace);

create function lq.enqueue(
    queue text, body jsonb, tags jsonb default null, priority integer default 0,
    delay interval default null, at timestamptz default null, ttl interval default null,
    group_name text default null, key text default null, replace boolean default false)
returns uuid language sql volatile
return lq.enqueue(queue, body::text, tags, priority, delay, at, ttl, group_name, key, replace);

-- It acts as the store's owner, so a role needs only the right to call it.
revoke execute on function
    lq.enqueue(text, bytea, jsonb, integer, interval, timestamptz, interval, text, text, boolean)
        from public;

-- A view runs no timers, so it works out for itself that a delay has ended.
create view lq.messages as
select q.name as queue, m.id,
    case when m.state = 'delayed' and m.due_at <= lq.microseconds(statement_timestamp() - 'epoch')
        then 'ready' else m.state::text end as state,
    m.priority, m.failed_attempts + 1 as attempt,
    lq.as_time(m.enqueued_at) as enqueued_at, lq.as_time(m.due_at) as due_at,
    lq.as_time(m.expires_at) as expires_at, m.tags ->> 'lq.group' as group_name,
    coalesce(m.tags - 'lq.group', '{}') as tags, m.body
from lq.queue q join lq.message m on m.queue = q.id
where q.name not like 'lq.%';

create view lq.queues as
select q.name, held.*, q.paused from lq.queue q, lateral (
    select count(*) filter (where state = 'ready') as ready,
        count(*) filter (where state = 'claimed') as claimed,
        count(*) filter (where state = 'delayed') as delayed,
        count(*) filter (where state = 'behind') as behind,
        statement_timestamp() - min(enqueued_at) filter (where state = 'ready') as oldest_age
    from lq.messages m where m.queue = q.name) held
where q.name not like 'lq.%';
