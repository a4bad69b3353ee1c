-- Calls a function for each job of the core's worker of messages.

local native, objects, calls = ...
local Store, check = objects.Store, objects.check

local function as_it_is(failure)
  return failure
end

-- Answers as a native function does. Ctrl-C gives the job back, and is the second answer.
local function settle(job, keeps_results, ok, result, cause)
  if not ok and calls.is_ctrl_c(result) then
    native.give_back(job)
    return false, result
  elseif not ok and calls.is_rejection(result) then
    return native.reject(job, result.message)
  elseif not ok then
    return native.fail(job, calls.summary(result))
  elseif result == false or (result == nil and cause ~= nil) then
    return native.fail(job, calls.summary(cause or "it returned false"))
  elseif not keeps_results or result == nil then
    return native.succeed(job)
  elseif type(result) ~= "string" and type(result) ~= "number" then
    return native.fail(job, "its result must be a string, not " .. type(result))
  end
  return native.succeed(job, result)
end

local function work(consumer, body, options)
  while true do
    local found, job, message = native.next(consumer)
    if not found or not job then
      return found, job, message
    end
    local ok, kind, cause = settle(job, options and options.to,
      calls.within_limit(options, native.heed, job, body, as_it_is, message))
    if not ok then
      return ok, kind, cause
    end
  end
end

function Store:work(queues, body, options)
  objects.check_self(self, Store)
  calls.check_function(body, "work's second argument")
  queues = type(queues) == "string" and { queues } or queues
  local consumer = check(native.open(self._handle, queues, options))
  local ok, kind, cause = work(consumer, body, options)
  native.close(consumer)
  if calls.is_ctrl_c(kind) then
    error(kind, 0)
  end
  check(ok or kind == "interrupted", kind, cause)
end
