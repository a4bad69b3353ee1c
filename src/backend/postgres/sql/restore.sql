-- Exports and imports. Each is one transaction, of several statements.

create function lq.begin_import(next_sequence bigint) returns void language plpgsql as $$
begin
    perform lq.set_durability(true);
    lock lq.queue, lq.message, lq.entry in exclusive mode;
    if exists (select from lq.queue) or exists (select from lq.entry) then
        perform lq.refuse('not_empty');
    end if;
    perform setval($name$lq.numbers$name$, greatest(next_sequence, lq.last_number()));
end $$;

create type lq.restored_message as (
    queue text, sequence bigint, id uuid, priority integer, failed_attempts bigint,
    was_claimed boolean,
    enqueued_at bigint, due_at bigint, expires_at bigint, key bytea, tags jsonb, failures jsonb);

create function lq.restore_message(item jsonb, bytes bytea) returns void language plpgsql as $$
declare
    m lq.restored_message := jsonb_populate_record(null::lq.restored_message, item);
    q lq.queue := lq.open_queue(m.queue);
    number bigint := coalesce(m.sequence, lq.next_number());
    its_state lq.state := lq.state_in(q, m.tags, m.due_at);
begin
    perform lq.lock_group(q.id, lq.group_in(q, m.tags));
    insert into lq.message (
        sequence, queue, state, rank, turn, out_of_turn, id, priority, failed_attempts, was_claimed,
        enqueued_at, due_at, expires_at, group_name, key, tags, failures, body)
    values (
        number, q.id, its_state, lq.rank_in(q, m.tags, m.due_at, m.priority), number,
        its_state = 'ready',
        m.id, m.priority, m.failed_attempts, m.was_claimed,
        m.enqueued_at, m.due_at, m.expires_at, lq.group_in(q, m.tags), m.key, m.tags, m.failures,
        bytes)
    on conflict (sequence) do nothing;
    if not found then
        perform lq.refuse('sequence_taken', to_jsonb(number));
    end if;
    perform lq.advance_group(q.id, lq.group_in(q, m.tags), number);
end $$;

-- Each item is [KIND, FIELDS], and has the element of `bytes` that is in the same place.
create function lq.restore(items jsonb, bytes bytea[]) returns void language plpgsql as $$
declare
    item jsonb;
begin
    for i in 1 .. jsonb_array_length(items) loop
        item := items -> (i - 1) -> 1;
        case items -> (i - 1) ->> 0
        when 'queue' then
            perform lq.configure(
                item ->> 'name', item -> 'settings',
                array(select jsonb_array_elements_text(item -> 'features')));
        when 'message' then
            perform lq.restore_message(item, bytes[i]);
        when 'dedup_key' then
            insert into lq.dedup_key values (
                (lq.open_queue(item ->> 'queue')).id, bytes[i], (item ->> 'ends_at')::bigint)
            on conflict (queue, key) do update set ends_at = excluded.ends_at;
        when 'row' then
            insert into lq.entry
            values (item ->> 'table', (item ->> 'key')::bytea, (item ->> 'version')::bigint,
                bytes[i])
            on conflict (table_name, key) do update set value = excluded.value;
        end case;
    end loop;
end $$;

-- `totals` has an object for each queue that the export had them for.
create function lq.finish_import(totals jsonb) returns void language plpgsql as $$
begin
    perform lq.open_queue(name) from jsonb_object_keys(totals) name;
    insert into lq.ledger
    select q.id, coalesce(t.enqueued, 0) - held.enqueued,
        coalesce(t.committed, 0), coalesce(t.failed, 0), coalesce(t.dead_lettered, 0),
        coalesce(t.dropped, 0)
    from lq.queue q, lq.counts_of(q.id) held,
        jsonb_populate_record(null::lq.counts, totals -> q.name) t;
    update lq.queue q set admitted = (select enqueued from lq.counts_of(q.id));
end $$;
