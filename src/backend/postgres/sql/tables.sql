-- The tables of a store. They are part of the format. Programs use what `interface.sql` has.
--
-- Times are microseconds since 1970 by the server's clock, and lengths of time are microseconds.

-- One row. Every version keeps these columns, `lq.now()` and `lq.features()`, by which a client
-- learns whether it can use the rest.
create table lq.store (
    version integer not null,
    id uuid not null default gen_random_uuid()
);

-- The settings in use that count as features. See `lq.features()`.
create table lq.feature (name text primary key);

-- Numbers messages, and the turns of groups.
create sequence lq.numbers;

-- It is capped, so that adding it to a time cannot overflow.
create function lq.setting(settings jsonb, name text, otherwise bigint) returns bigint
language sql immutable
return least(coalesce((settings ->> name)::numeric, otherwise), 1::bigint << 61);

create table lq.queue (
    id integer generated always as identity primary key,
    name text collate "C" not null unique,
    -- Those that have been set. In the columns made of them, 0 means off.
    settings jsonb not null default '{}',
    is_dead boolean generated always as (name like '%.dead') stored,
    paused boolean generated always as (settings @> '{"paused": true}') stored,
    drops_oldest boolean generated always as (settings @> '{"overflow": "drop_oldest"}') stored,
    copy_to jsonb generated always as (settings -> 'copy_to') stored,
    lease bigint generated always as (lq.setting(settings, 'lease', 0)) stored,
    max_length bigint generated always as (lq.setting(settings, 'max_length', 0)) stored,
    max_claimed bigint generated always as (lq.setting(settings, 'max_claimed', 0)) stored,
    group_limit bigint generated always as (lq.setting(settings, 'group_limit', 1)) stored,
    rate_count bigint generated always as (lq.setting(settings -> 'rate', 'count', 0)) stored,
    rate_window bigint generated always as (lq.setting(settings -> 'rate', 'window', 0)) stored,
    -- How many messages have entered. Only a queue with a max_length keeps this up to date.
    admitted bigint not null default 0
);

create type lq.state as enum ('behind', 'ready', 'delayed', 'claimed');

create table lq.message (
    sequence bigint primary key,
    queue integer not null,
    -- These three are its place in line. The rank is minus the priority of one that is ready, the
    -- time when a delay or a lease ends, and 0 for one that is behind its group. The turn is its
    -- sequence, unless it has waited for its group.
    state lq.state not null,
    rank bigint not null,
    turn bigint not null,
    -- Whether it is ready, and may stand ahead of a consumer's floor. See `floors.sql`.
    out_of_turn boolean not null,
    id uuid not null,
    priority integer not null,
    failed_attempts bigint not null default 0,
    was_claimed boolean not null default false,
    enqueued_at bigint not null,
    due_at bigint,
    expires_at bigint,
    -- Set exactly while it is claimed. A receipt's is negative, and has no holder.
    token bigint,
    -- The advisory lock that the claim's handle holds for as long as it lives.
    holder bigint,
    lease bigint,
    claimed_at bigint,
    pid bigint,
    host text,
    -- The group that it waits in, or holds a place of. Dead letters have none.
    group_name text collate "C",
    key bytea,
    -- Null if it has none.
    tags jsonb,
    failures jsonb,
    body bytea not null
);

-- A queue's statistics are mostly out of date. So the functions run with sorting switched off, and
-- each query asks for an order that only the index which it is meant to use can give.
create index message_in_line on lq.message (queue, state, rank, turn);
create index message_out_of_turn on lq.message (queue, rank, turn) where out_of_turn;
create index message_in_group on lq.message (queue, group_name, state, turn)
    where group_name is not null;
create index message_by_key on lq.message (queue, key, turn) where key is not null;
create index message_by_expiry on lq.message (queue, expires_at) where expires_at is not null;
create index message_by_receipt on lq.message (token, turn) where token < 0;

-- A row for each tag of each ready message, and of no other.
create table lq.ready_tag (
    queue integer,
    name text collate "C",
    value text collate "C",
    rank bigint,
    turn bigint,
    sequence bigint not null,
    primary key (queue, name, value, rank, turn)
);

create function lq.index_tags() returns trigger language plpgsql as $$
declare
    tag record;
begin
    if old.state = 'ready' then
        for tag in select * from jsonb_each_text(old.tags) loop
            delete from lq.ready_tag t
            where (t.queue, t.name, t.value, t.rank, t.turn)
                = (old.queue, tag.key, tag.value, old.rank, old.turn);
        end loop;
    end if;
    if new.state = 'ready' then
        insert into lq.ready_tag
        select new.queue, t.key, t.value, new.rank, new.turn, new.sequence
        from jsonb_each_text(new.tags) t;
    end if;
    return null;
end $$;

create trigger added after insert on lq.message
    for each row when (new.tags is not null) execute function lq.index_tags();
create trigger moved after update on lq.message
    for each row when (coalesce(old.tags, new.tags) is not null) execute function lq.index_tags();
create trigger removed after delete on lq.message
    for each row when (old.token is null) execute function lq.index_tags();

-- A row for each group that has messages, which is only there to be locked.
create table lq.group_lock (
    queue integer,
    name text collate "C",
    owner xid8 not null,
    primary key (queue, name)
);

-- A queue's totals are the sums of its rows here. With one row, every commit would wait for the
-- sync of the one before. An enqueue writes none: what has entered is what is there or has
-- departed.
create table lq.ledger (
    queue integer not null,
    departed bigint not null default 0,
    committed bigint not null default 0,
    failed bigint not null default 0,
    dead_lettered bigint not null default 0,
    dropped bigint not null default 0
);
create index on lq.ledger (queue);

create table lq.dedup_key (
    queue integer,
    key bytea,
    ends_at bigint not null,
    primary key (queue, key)
);
create index on lq.dedup_key (ends_at);

-- The recent claims of a queue that has a rate, numbered without gaps.
create table lq.rated_claim (
    queue integer,
    number bigint,
    claimed_at bigint not null,
    primary key (queue, number)
);

-- The rows of libqueue's tables, the journal of runs among them.
create table lq.entry (
    table_name text collate "C",
    key bytea,
    -- A random number, which each commit draws anew.
    version bigint not null,
    value bytea not null,
    primary key (table_name, key)
);

-- What somebody has lately been waiting for. See `waking.sql`.
create unlogged table lq.waiter (
    topic text collate "C" primary key,
    until bigint not null
);

-- Nearly every row dies young, so vacuuming goes by the count of the dead and not by their share.
-- Truncating would lock the table.
do $$
declare
    name text;
begin
    foreach name in array '{
        message, ready_tag, group_lock, ledger, dedup_key, rated_claim, entry, queue, waiter
    }'::text[]
    loop
        execute format($sql$
            alter table lq.%I set (
                autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_scale_factor = 0.01,
                autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = off)
        $sql$, name);
    end loop;
end $$;
