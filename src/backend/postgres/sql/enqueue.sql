-- A commit's enqueues: duplicates, replacements, copies, and room for them all.

-- `body` is an index into the commit's array of bytes. A group is among the tags. The journal files
-- messages under keys by which it does not dedup.
create type lq.new_message as (
    id uuid, body integer, tags jsonb, priority integer,
    delay bigint, due_at bigint, ttl bigint, key bytea, dedups boolean, replaces boolean);

-- Remembers the key, and says false if the message is a duplicate. Its row also makes two
-- replacements take turns.
create function lq.note_key(q lq.queue, m lq.new_message, now bigint) returns boolean
language plpgsql as $$
declare
    length bigint := lq.setting(q.settings, 'dedup_window', 86400000000);
begin
    insert into lq.dedup_key as known values (q.id, m.key, now + length)
    on conflict (queue, key) do update
        set ends_at = case when length = 0 then known.ends_at else excluded.ends_at end
        where m.replaces or length = 0 or known.ends_at <= now;
    return found;
end $$;

-- Deletes the unclaimed messages that have the key of `m`. There are several if one was claimed
-- while the next came. `m` takes the `place` of the last, unless that was in another group.
create function lq.remove_keyed(q lq.queue, m lq.new_message, out count bigint, out place bigint)
language plpgsql as $$
declare
    old record;
    latest bigint := 0;
begin
    count := 0;
    for old in
        select sequence, tags from lq.message
        where queue = q.id and key = m.key and token is null order by turn
    loop
        continue when not lq.discard(old.sequence);
        count := count + 1;
        if old.sequence > latest then
            latest := old.sequence;
            place := case when old.tags -> 'lq.group' is not distinct from m.tags -> 'lq.group'
                then latest end;
        end if;
    end loop;
end $$;

-- Deletes the ready message that has been in line longest. False if there is none.
create function lq.drop_oldest(q lq.queue) returns boolean language plpgsql as $$
declare
    oldest bigint;
begin
    loop
        oldest := (select (array_agg(sequence order by turn))[1] from lq.heads(q.id));
        if oldest is null or lq.discard(oldest) then
            return oldest is not null;
        end if;
    end loop;
end $$;

-- `place` is the sequence of the message that it replaces.
create function lq.add(q lq.queue, m lq.new_message, bytes bytea, place bigint, now bigint)
returns void language plpgsql as $$
declare
    its_due_at bigint := lq.if_later(coalesce(m.due_at, now + m.delay), now);
    its_state lq.state := lq.state_in(q, m.tags, its_due_at);
    its_rank bigint := lq.rank_in(q, m.tags, its_due_at, m.priority);
    its_group text := lq.group_in(q, m.tags);
    number bigint;
begin
    -- First, so that a group's messages are numbered in the order of their commits.
    if its_group is not null then
        perform lq.lock_group(q.id, its_group);
    end if;
    number := coalesce(place, lq.next_number());
    insert into lq.message (
        sequence, queue, state, rank, turn, out_of_turn, id, priority,
        enqueued_at, due_at, expires_at, group_name, key, tags, body)
    values (
        number, q.id, its_state, its_rank, number,
        its_state = 'ready' and (its_rank < 0 or place is not null),
        m.id, m.priority, now, its_due_at, now + m.ttl, its_group, m.key, m.tags, bytes);
    if its_group is not null then
        perform lq.advance_group(q.id, its_group, coalesce(place, 0));
    end if;
end $$;

-- What the enqueues of a commit have come to so far. `lengths` has the length that each queue with
-- a max_length had before them.
create type lq.admissions as (duplicates uuid[], lengths jsonb);

-- Adds messages to one queue, and their copies to others. Copies name their `source`: their keys
-- are not checked, and they are not copied again.
create function lq.add_all(
    queue_name text, messages jsonb, bodies bytea[], so_far lq.admissions, source text default null)
returns lq.admissions language plpgsql as $$
declare
    q lq.queue := lq.open_queue(queue_name);
    now bigint := lq.now();
    m lq.new_message;
    -- Null unless the queue has a max_length.
    length bigint;
    removed bigint;
    place bigint;
    added bigint := 0;
    departures bigint := 0;
    duplicates uuid[] := '{}';
    accepted jsonb[] := '{}';
    target text;
begin
    if q.max_length > 0 then
        perform lq.expire_messages(q, now, 2 * jsonb_array_length(messages));
        length := lq.lock_length(q);
        so_far.lengths := jsonb_build_object(q.name, length) || so_far.lengths;
    end if;
    for i in 0 .. jsonb_array_length(messages) - 1 loop
        m := jsonb_populate_record(null::lq.new_message, messages -> i);
        if source is not null then
            m.id := lq.new_id();
            m.key := substr(sha256(convert_to(source || '/', 'UTF8') || m.key), 1, 16);
        elsif m.dedups is true and not lq.note_key(q, m, now) then
            duplicates := array_append(duplicates, m.id);
            continue;
        elsif q.copy_to is not null then
            accepted := array_append(accepted, messages -> i);
        end if;
        removed := 0;
        place := null;
        if m.replaces then
            select * into removed, place from lq.remove_keyed(q, m);
        end if;
        if removed = 0 and q.drops_oldest and length >= q.max_length then
            removed := lq.drop_oldest(q)::integer;
        end if;
        perform lq.add(q, m, bodies[m.body], place, now);
        added := added + 1;
        departures := departures + removed;
        length := length + 1 - removed;
    end loop;

    if departures > 0 or duplicates <> '{}' then
        insert into lq.ledger (queue, departed, dropped)
        values (q.id, departures, departures + cardinality(duplicates));
        so_far.duplicates := so_far.duplicates || duplicates;
    end if;
    if length is not null then
        perform lq.count_admitted(q, added);
    end if;
    perform lq.announce(q.name);
    if accepted <> '{}' then
        for target in select jsonb_array_elements_text(q.copy_to) loop
            so_far := lq.add_all(target, to_jsonb(accepted), bodies, so_far, q.name);
        end loop;
    end if;
    return so_far;
end $$;

-- A queue that was over its limit already may stay as long as it was.
create function lq.check_room(lengths jsonb) returns void language plpgsql as $$
declare
    q lq.queue;
    before bigint;
    after bigint;
begin
    for q in select * from lq.queue where name = any (array(select jsonb_object_keys(lengths)))
        order by name loop
        before := lengths ->> q.name;
        after := lq.lock_length(q);
        if after > greatest(q.max_length, before) then
            perform lq.refuse('full', jsonb_build_object(
                'queue', q.name, 'length', before, 'incoming', after - before,
                'max_length', q.max_length, 'drops_oldest', q.drops_oldest));
        end if;
    end loop;
end $$;
