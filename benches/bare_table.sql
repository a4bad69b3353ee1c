-- The least that a queue in PostgreSQL can be. Its claim is not synced, as libqueue's is not.
create schema bare;
create table bare.job (id bigserial primary key, queue integer not null, holder integer, body bytea not null);
create index on bare.job (queue, id) where holder is null;

create function bare.put() returns void language plpgsql as $$
begin
    insert into bare.job (queue, body) values (1, convert_to(repeat('x', 256), 'UTF8'));
end $$;

create function bare.take(out taken bigint) language plpgsql as $$
begin
    set local synchronous_commit = off;
    update bare.job set holder = pg_backend_pid()
    where id = (
        select id from bare.job where queue = 1 and holder is null
        order by id limit 1 for update skip locked)
    returning id into taken;
end $$;

create function bare.finish(taken bigint) returns void language plpgsql as $$
begin
    delete from bare.job where id = taken;
end $$;
