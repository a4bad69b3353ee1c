-- Where an unclaimed message stands, and taking it from there.
--
-- While a group has fewer claims than its limit, its earliest unclaimed message is its head, which
-- is ready or delayed. The others are behind. Whoever changes a group locks it first, and advances
-- it afterwards. Only the claim of a head under a limit of 1 does neither: it changes nothing for
-- the rest of the group.

-- A parked run has the tag lq.slot. It counts as a claim of that group, and does not wait in it.
create function lq.group_in(q lq.queue, tags jsonb) returns text language sql immutable
return case when not q.is_dead then coalesce(tags ->> 'lq.group', tags ->> 'lq.slot') end;

create function lq.state_in(q lq.queue, tags jsonb, due_at bigint) returns lq.state
language sql immutable
return case
    when tags ? 'lq.group' and not q.is_dead then 'behind'::lq.state
    when due_at is null then 'ready'
    else 'delayed' end;

-- A group's dead letters are all ready, and priority must not reorder them before they go back.
create function lq.rank_in(q lq.queue, tags jsonb, due_at bigint, priority integer) returns bigint
language sql immutable
return case
    when tags ? 'lq.group' and (not q.is_dead or due_at is null) then 0
    else coalesce(due_at, -priority::bigint) end;

-- No timer runs for a message that is behind, so its delay may have ended unseen.
create function lq.if_later(due_at bigint, now bigint) returns bigint language sql immutable
return case when due_at > now then due_at end;

create function lq.lock_group(queue_id integer, group_name text) returns void
language plpgsql strict as $$
begin
    update lq.group_lock g set owner = pg_current_xact_id()
    where g.queue = queue_id and g.name = group_name and g.owner <> pg_current_xact_id();
    if not found then
        insert into lq.group_lock as g values (queue_id, group_name, pg_current_xact_id())
        on conflict (queue, name) do update set owner = excluded.owner
        where g.owner <> excluded.owner;
    end if;
end $$;

-- Gives a group a head exactly if it should have one. A new head goes to the back of its priority,
-- so that groups take turns, unless it is the message that has `returned`.
create function lq.advance_group(queue_id integer, wanted text, returned bigint default 0)
returns void language plpgsql strict as $$
declare
    q lq.queue;
    head bigint;
    claims bigint;
    first_behind bigint;
    has_room boolean;
    now bigint := lq.now();
begin
    select * into q from lq.queue where id = queue_id;
    loop
        select min(sequence) filter (where is_head), count(*) filter (where not is_head), (
            select m.sequence from lq.message m
            where m.queue = q.id and m.group_name = wanted and m.state = 'behind'
            order by m.turn limit 1)
        into head, claims, first_behind
        from (
            select m.sequence, m.token is null and m.tags ? 'lq.group' as is_head from lq.message m
            where m.queue = q.id and m.group_name = wanted and m.state > 'behind'
            order by m.state, m.turn) members;
        has_room := q.group_limit = 0 or claims < q.group_limit;

        if head is not null and (not has_room or first_behind < head) then
            -- A consumer may be claiming it at this moment, so we look again.
            update lq.message set state = 'behind', rank = 0, turn = sequence, out_of_turn = false
            where sequence = head and token is null;
        elsif head is null and has_room and first_behind is not null then
            update lq.message set
                due_at = lq.if_later(due_at, now),
                state = case when due_at > now then 'delayed'::lq.state else 'ready' end,
                rank = coalesce(lq.if_later(due_at, now), -priority::bigint),
                turn = case when sequence = returned then sequence else lq.next_number() end,
                out_of_turn = lq.if_later(due_at, now) is null
                    and (sequence = returned or priority > 0)
            where sequence = first_behind;
            perform lq.announce(q.name);
            return;
        else
            exit;
        end if;
    end loop;
    if head is null and claims = 0 then
        delete from lq.group_lock g where g.queue = q.id and g.name = wanted;
    end if;
end $$;

-- Ends the delay of a message that the caller has locked.
create function lq.make_ready(q lq.queue, number bigint) returns void language plpgsql as $$
begin
    update lq.message set
        state = 'ready', due_at = null, out_of_turn = true,
        rank = case when q.is_dead then lq.rank_in(q, tags, null, priority)
            else -priority::bigint end
    where sequence = number;
end $$;

-- Locks a message, and before it its group. False if it has been claimed or has gone.
create function lq.lock_unclaimed(number bigint) returns boolean language plpgsql as $$
begin
    perform lq.lock_group(queue, group_name) from lq.message where sequence = number;
    perform from lq.message where sequence = number and token is null for update;
    return found;
end $$;

-- Deletes a message unless it has been claimed or has gone. The caller writes the ledger.
create function lq.discard(number bigint) returns boolean language plpgsql as $$
declare
    gone record;
begin
    if not lq.lock_unclaimed(number) then
        return false;
    end if;
    delete from lq.message where sequence = number returning queue, group_name into gone;
    perform lq.advance_group(gone.queue, gone.group_name);
    return true;
end $$;

-- Makes a message that the caller has locked the last of `target`, at attempt 1. With a `reason`
-- it is a dead letter. The caller writes the ledger, and counts the admission.
create function lq.readmit(number bigint, target lq.queue, reason text) returns void
language plpgsql as $$
declare
    old record;
    new_tags jsonb;
    new_due_at bigint;
    new_number bigint;
begin
    select queue, group_name, tags, due_at into old from lq.message where sequence = number;
    new_tags := case
        when reason is not null
            then coalesce(old.tags, '{}') || jsonb_build_object('lq.reason', reason)
        when target.is_dead then old.tags
        else nullif(old.tags - 'lq.reason', '{}') end;
    new_due_at := case when reason is null then lq.if_later(old.due_at, lq.now()) end;
    perform lq.lock_group(old.queue, old.group_name),
        lq.lock_group(target.id, lq.group_in(target, new_tags));
    new_number := lq.next_number();
    update lq.message set
        sequence = new_number, queue = target.id, turn = new_number,
        state = lq.state_in(target, new_tags, new_due_at),
        rank = lq.rank_in(target, new_tags, new_due_at, priority),
        out_of_turn = lq.rank_in(target, new_tags, new_due_at, priority) < 0,
        group_name = lq.group_in(target, new_tags), tags = new_tags,
        failed_attempts = 0, was_claimed = failures is not null, enqueued_at = lq.now(),
        due_at = new_due_at, expires_at = case when reason is null then expires_at end,
        token = null, holder = null
    where sequence = number;
    perform lq.advance_group(old.queue, old.group_name),
        lq.advance_group(target.id, lq.group_in(target, new_tags));
end $$;

-- As much of `reason` as a tag can hold, or its first paragraph if the rest would be cut short.
create function lq.as_tag_value(reason text) returns text language plpgsql immutable as $$
declare
    start text := left(reason, 255);
begin
    while octet_length(start) > 255 loop
        start := left(start, -1);
    end loop;
    return case when start = reason then start else split_part(start, e'\n\n', 1) end;
end $$;

-- No limit can stop this. What dies in a dead queue goes to the end of the same.
create function lq.dead_letter(q lq.queue, number bigint, reason text) returns void
language plpgsql as $$
declare
    target lq.queue := case when q.is_dead then q else lq.open_queue(q.name || '.dead') end;
begin
    perform lq.readmit(number, target, lq.as_tag_value(reason)), lq.count_admitted(target, 1);
    insert into lq.ledger (queue, departed, dead_lettered) values (q.id, 1, 1);
    perform lq.announce(q.name, target.name);
end $$;
