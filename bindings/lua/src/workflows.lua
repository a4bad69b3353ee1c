-- Executes workflows. Each has a coroutine of its own, and a run that halts yields out of it for
-- good, which no pcall can catch.

local native, native_store, objects, calls = ...
local Store, Transaction, Error = objects.Store, objects.Transaction, objects.Error
local check, check_self, new_error = objects.check, objects.check_self, objects.new_error
local check_function, is_ctrl_c, summary = calls.check_function, calls.is_ctrl_c, calls.summary

local Run = objects.class("Run")
local LEAVE = {}

-- Where a yield is not possible, the error will do: every later call on the run repeats it.
local function leave(run, failure)
  if coroutine.running() == run._coroutine and coroutine.isyieldable() then
    coroutine.yield(LEAVE, failure)
  end
  error(failure, 0)
end

local function checked(run, ok, ...)
  if not ok and check(native.has_halted(run._handle)) then
    leave(run, new_error(...))
  end
  return check(ok, ...)
end

local function note_position(run)
  check(native.set_site(check_self(run, Run)._handle, objects.position_of_caller():sub(1, -3)))
end

for name in ("sleep receive receive_any wait continue_as_new patched start emit"):gmatch("%S+") do
  Run[name] = function(self, ...)
    note_position(self)
    return checked(self, native[name](self._handle, ...))
  end
end

function Run:idempotency_key()
  return check(native.idempotency_key(check_self(self, Run)._handle))
end

function Run:should_stop()
  return not native.heed(check_self(self, Run)._handle)
end

-- Only a table has an identity, by which a retry can tell the step that it came from.
local function raise_from_last_step(run, failure)
  if type(failure) == "table" then
    run._steps[failure] = check(native.step_number(run._handle)) - 1
  end
  error(failure, 0)
end

function Run:result(...)
  note_position(self)
  local ok, value, message = native.result(self._handle, ...)
  if not ok and value == "failed" then
    raise_from_last_step(self, new_error(value, message))
  end
  return (checked(self, ok, value, message))
end

local OUR_FRAMES = { "libqueue:[^\n]*", "%[C%]: in %a+ 'xpcall'", "%[C%]: in %a+ 'within_limit'" }

-- For people: the error, and the frames of the program that led to it.
local function describe(run, failure, thread)
  if rawequal(failure, run._failure) then
    return run._description
  elseif getmetatable(failure) == Error and failure.kind == "failed" then
    return failure.message
  end
  local frames = debug and debug.traceback(thread or coroutine.running(), "") or ""
  for _, ours in ipairs(OUR_FRAMES) do
    frames = frames:gsub("\n\t" .. ours, "")
  end
  return summary(failure) .. frames
end

local function details_of(failure)
  if getmetatable(failure) == Error then
    return { libqueue = failure }
  end
  local is_object = type(failure) ~= "string" and getmetatable(failure)
  return { error = is_object and tostring(failure) or failure }
end

-- The same error on the first run and on every replay.
local function raise_recorded(run, details, description)
  local failure = type(details) == "table" and details or {}
  run._description = description
  run._failure = failure.libqueue and setmetatable(failure.libqueue, Error)
    or failure.error
    or description:match("[^\n]*")
  raise_from_last_step(run, run._failure)
end

local function kind_of(failure, options)
  if calls.is_rejection(failure) then
    return "rejected"
  elseif not (options and options.retry_on) then
    return "transient"
  end
  -- The failure has to be recorded, whatever becomes of the question.
  local is_answered, is_wanted = pcall(options.retry_on, failure)
  return is_answered and is_wanted and "transient" or "permanent"
end

-- Runs a step's function once, and answers as `native.step` does.
local function attempt(run, name, body, options)
  local txn = setmetatable({ _handle = check(native.begin(run._handle)) }, Transaction)
  local description
  local ok, result = calls.within_limit(options, native.heed, run._handle, body, function(failure)
    description = describe(run, failure)
    return failure
  end, txn)
  if ok then
    local is_recorded, answer, message = native.record(run._handle, txn._handle, name, result)
    if is_recorded then
      return "done", answer
    elseif answer == "conflict" then
      return attempt(run, name, body, options)
    end
    result = new_error(answer, message)
  end
  txn:__close()
  if is_ctrl_c(result) then
    leave(run, result)
  end
  description = description or summary(result)
  local details, kind = details_of(result), kind_of(result, options)
  return checked(run, native.record_failure(run._handle, description, details, kind))
end

function Run:step(name, body, options)
  note_position(self)
  check_function(body, "a step's second argument")
  local state, value, description
  repeat
    state, value, description = checked(self, native.step(self._handle, name, options))
    if not state then
      state, value, description = attempt(self, name, body, options)
    end
  until state
  if state == "failed" then
    raise_recorded(self, value, description)
  end
  return value
end

-- Follows a resume of the run's coroutine, and answers as a native function does.
local function follow(run, ok, ...)
  local thread, value, halt = run._coroutine, ...
  if coroutine.status(thread) == "suspended" and not rawequal(value, LEAVE) then
    return follow(run, coroutine.resume(thread, coroutine.yield(...)))
  end
  local description = not ok and describe(run, value, thread)
  if coroutine.close then
    coroutine.close(thread)
  end
  if is_ctrl_c(ok and halt or not ok and value) then
    native.release(run._handle)
    error(halt or value, 0)
  elseif description then
    return native.fail(run._handle, description, value and run._steps[value])
  end
  return native.finish(run._handle, value)
end

local function execute(handle, workflow)
  local run = setmetatable({ _handle = handle, _steps = setmetatable({}, { __mode = "k" }) }, Run)
  run.id, run.workflow = check(native.names(handle))
  run._coroutine = coroutine.create(function()
    return (workflow(run, checked(run, native.input(handle))))
  end)
  return follow(run, coroutine.resume(run._coroutine))
end

function Store:run(id, workflow, options)
  check_self(self, Store)
  check_function(workflow, "a workflow")
  while true do
    local handle, result = check(native_store.take_run(self._handle, id, options))
    if not handle then
      return result
    end
    local ok, answer, message = execute(handle, workflow)
    -- Here a run parks only to continue as new.
    if ok or answer ~= "parked" then
      return (check(ok, answer, message))
    end
  end
end

function Store:run_worker(workflows, options)
  check_self(self, Store)
  check(type(workflows) == "table", "invalid", "run_worker takes a table of functions by name")
  local names = {}
  for name, workflow in pairs(workflows) do
    check(type(name) == "string", "invalid", "each workflow needs a name: { order = order }")
    check_function(workflow, "the workflow " .. name)
    names[#names + 1] = name
  end
  local worker = check(native_store.worker(self._handle, names, options))
  while true do
    local found, handle, cause = native_store.next_run(self._handle, worker)
    if not found or not handle then
      native_store.close_worker(worker)
      check(found or handle == "interrupted", handle, cause)
      return
    end
    local id, name = check(native.names(handle))
    local ok, kind, message = execute(handle, workflows[name])
    if not ok and kind ~= "parked" then
      io.stderr:write(("libqueue: %s: %s: %s\n"):format(id, kind, message))
    end
  end
end
