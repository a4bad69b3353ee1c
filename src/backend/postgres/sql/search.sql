-- Finding unclaimed messages. Nothing here locks or changes them.

-- Each element of the arrays is an object of one tag. A null is no condition.
create type lq.filter as (id uuid, exact jsonb[], prefixes jsonb[], any_of jsonb[]);

create type lq.place as (sequence bigint, rank bigint, turn bigint);

create function lq.very_front() returns lq.place language sql immutable
return (0, -lq.never(), 0)::lq.place;

create function lq.has_prefixes(tags jsonb, prefixes jsonb[]) returns boolean
language plpgsql immutable as $$
begin
    return not exists (
        select from unnest(prefixes) prefix, jsonb_each_text(prefix) tag
        where starts_with(tags ->> tag.key, tag.value) is not true);
end $$;

create function lq.passes(f lq.filter, id uuid, tags jsonb) returns boolean language sql immutable
return (f.id is null or id = f.id)
    and (f.exact is null or tags @> all (f.exact))
    and (f.any_of is null or tags @> any (f.any_of))
    and (f.prefixes is null or lq.has_prefixes(tags, f.prefixes));

create function lq.foremost(places lq.place[], how_many bigint) returns lq.place[]
language sql immutable
return (select (array_agg(p order by p.rank, p.turn))[:least(how_many, 2147483647)]
    from unnest(places) p);

-- The first ready messages from a place on that pass `f`. Null if there are none.
create function lq.find_ready(queue_id integer, f lq.filter, start lq.place, how_many bigint)
returns lq.place[] language plpgsql stable as $$
declare
    has_tags boolean := coalesce(f.exact, f.any_of, f.prefixes) is not null;
    found_places lq.place[];
    tag record;
begin
    -- The front of the line mostly has them. If not, a tag's index is the shorter way.
    found_places := array(
        select (front.sequence, front.rank, front.turn)::lq.place from (
            select m.sequence, m.rank, m.turn, m.id, m.tags from lq.message m
            where m.queue = queue_id and m.state = 'ready'
                and (m.rank, m.turn) >= (start.rank, start.turn)
            order by m.rank, m.turn limit case when has_tags then how_many + 50 end) front
        where lq.passes(f, front.id, front.tags) limit how_many);
    if not has_tags or cardinality(found_places) = how_many then
        return nullif(found_places, '{}');
    end if;

    found_places := '{}';
    if coalesce(f.any_of, f.exact) is not null then
        for tag in select t.*
            from unnest(coalesce(f.any_of, f.exact[:1])) it, jsonb_each_text(it) t loop
            found_places := found_places || array(
                select (t.sequence, t.rank, t.turn)::lq.place from lq.ready_tag t
                where (t.queue, t.name, t.value) = (queue_id, tag.key, tag.value)
                    and (t.rank, t.turn) >= (start.rank, start.turn)
                    and (select lq.passes(f, m.id, m.tags) from lq.message m
                        where m.sequence = t.sequence)
                order by t.rank, t.turn limit how_many);
        end loop;
    else
        select * into tag from jsonb_each_text(f.prefixes[1]);
        found_places := array(
            select (t.sequence, t.rank, t.turn)::lq.place from lq.ready_tag t
            where (t.queue, t.name) = (queue_id, tag.key)
                and t.value between tag.value and tag.value || repeat(chr(1114111), 64)
                and (t.rank, t.turn) >= (start.rank, start.turn)
                and (select lq.passes(f, m.id, m.tags) from lq.message m
                    where m.sequence = t.sequence));
    end if;
    return lq.foremost(found_places, how_many);
end $$;

-- The first messages from a place on that pass `f`: the ready, the delayed, and those behind.
create function lq.find_unclaimed(
    queue_id integer, f lq.filter, start_state lq.state, start lq.place, how_many bigint)
returns bigint[] language plpgsql stable as $$
declare
    states lq.state[] := '{ready, delayed, behind}';
    numbers bigint[] := '{}';
    wanted lq.state;
begin
    foreach wanted in array states[array_position(states, start_state):] loop
        if wanted = 'ready' then
            numbers := array(
                select sequence from unnest(lq.find_ready(queue_id, f, start, how_many)));
        else
            numbers := numbers || array(
                select m.sequence from lq.message m
                where m.queue = queue_id and m.state = wanted
                    and (m.rank, m.turn) >= (start.rank, start.turn) and lq.passes(f, m.id, m.tags)
                order by m.rank, m.turn limit how_many - cardinality(numbers));
        end if;
        start := (0, 0, 0);
    end loop;
    return numbers;
end $$;

create function lq.first_tagged(queue_id integer, tag text, wanted text) returns setof lq.place
language sql stable as $$
    select t.sequence, t.rank, t.turn from lq.ready_tag t
    where (t.queue, t.name, t.value) = (queue_id, tag, wanted) order by t.rank, t.turn limit 1
$$;

-- The message whose `tag` is `value`. If it is delayed it is due at `due_at`, and if it is behind
-- its group it has the `key`. This is how the journal finds a run's message.
create type lq.address as (queue text, tag text, value text, due_at bigint, key bytea);

create function lq.find_address(queue_id integer, a lq.address) returns bigint
language plpgsql stable as $$
begin
    return coalesce(
        (select sequence from lq.first_tagged(queue_id, a.tag, a.value)),
        (select m.sequence from lq.message m
         where m.queue = queue_id and m.state = 'delayed' and m.rank = a.due_at
            and m.tags ->> a.tag = a.value
         order by m.turn limit 1),
        (select m.sequence from lq.message m
         where m.queue = queue_id and m.key = a.key and m.token is null order by m.turn limit 1));
end $$;

-- Of the values of `tag` that are ready in every queue, the one that is foremost in the first.
-- It is sought along the first queue and among the values of the others, twice as far each time,
-- and so costs about as much as the shortest of those ways.
create function lq.find_pair(queue_ids integer[], tag text)
returns text language plpgsql stable as $$
declare
    reach bigint := 16;
    candidates text[];
    queue_id integer;
    best text;
begin
    loop
        candidates := array(
            select m.tags ->> tag from lq.message m
            where m.queue = queue_ids[1] and m.state = 'ready'
            order by m.rank, m.turn limit reach);
        best := lq.foremost_pair(queue_ids, tag, candidates);
        if best is not null or cardinality(candidates) < reach then
            return best;
        end if;
        foreach queue_id in array queue_ids loop
            candidates := array(
                select t.value from lq.ready_tag t
                where (t.queue, t.name) = (queue_id, tag) limit reach);
            if cardinality(candidates) < reach then
                return lq.foremost_pair(queue_ids, tag, candidates);
            end if;
        end loop;
        reach := reach * 2;
    end loop;
end $$;

create function lq.foremost_pair(queue_ids integer[], tag text, candidates text[]) returns text
language plpgsql stable as $$
begin
    return (
        select (array_agg(candidate order by first.rank, first.turn))[1]
        from unnest(candidates) candidate, lq.first_tagged(queue_ids[1], tag, candidate) first
        where cardinality(queue_ids) = (
            select count(*)
            from unnest(queue_ids) queue_id, lq.first_tagged(queue_id, tag, candidate)));
end $$;
