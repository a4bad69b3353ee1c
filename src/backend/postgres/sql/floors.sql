-- Floors, which keep a claim from walking over all that was consumed before it.
--
-- The index keeps dead entries until a vacuum, which any old snapshot holds up. So each handle
-- keeps a floor for each queue: a turn below which no message of priority 0 is ready, or ever will
-- be, unless it is marked `out_of_turn`. Those few have an index of their own, and so do those of a
-- higher priority. The order of a queue is therefore the same with any floor.
--
-- A turn is drawn before its commit, so a lower one can appear later. But once every transaction
-- that had begun when `number` was drawn has ended, no turn up to that is still to come.

-- Takes what it last gave, or zeros.
create function lq.raise_floor(
    queue_name text, inout floor bigint, inout number bigint, inout witness bigint)
language plpgsql as $$
declare
    queue_id integer := (select id from lq.queue where name = queue_name);
    latest bigint := lq.last_number();
begin
    perform lq.set_durability(false);
    if pg_snapshot_xmin(pg_current_snapshot())::text::bigint > witness then
        floor := greatest(floor, least(number + 1, (
            select m.turn from lq.message m
            where m.queue = queue_id and m.state = 'ready' and m.rank = 0 and m.turn >= floor
            order by m.turn limit 1)));
        -- This id is above those of all who have drawn a number so far.
        number := latest;
        witness := pg_current_xact_id()::text::bigint;
    end if;
end $$;

-- Where the search for a ready message begins.
create function lq.front(queue_id integer, floor bigint) returns table (rank bigint, turn bigint)
language sql stable as $$
    (select m.rank, m.turn from lq.message m
     where m.queue = queue_id and m.out_of_turn and (m.rank, m.turn) < (0, floor)
     order by m.rank, m.turn limit 1)
    union all
    select 0, floor
    limit 1
$$;
