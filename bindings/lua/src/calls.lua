-- What steps and jobs share: calling the user's function, and making sense of how it failed.

local native, objects = ...
local check, new_error = objects.check, objects.new_error

local INSTRUCTIONS_BETWEEN_LOOKS = 10000
local calls = {}

function calls.check_function(body, what)
  check(type(body) == "function", "invalid", what .. " must be a function, not " .. type(body))
end

-- How the standalone interpreters report Ctrl-C, which is no fault of the function's.
function calls.is_ctrl_c(failure)
  return failure == "interrupted!"
    or type(failure) == "string" and failure:find("^[^\n]*:%d+: interrupted!$") ~= nil
end

function calls.is_rejection(failure)
  return getmetatable(failure) == objects.Error and failure.kind == "rejected"
end

function calls.summary(failure)
  if type(failure) == "table" and not getmetatable(failure) then
    local ok, json = native.as_json(failure)
    return ok and json or "a table that JSON cannot hold"
  end
  return tostring(failure)
end

local function restoring(hook, mask, count, ...)
  debug.sethook(hook, mask, count)
  return ...
end

-- Is xpcall. With a timeout in `options`, it raises in `body` once `heed(handle)` fails.
function calls.within_limit(options, heed, handle, body, handler, argument)
  local hook, mask, count
  if debug then
    hook, mask, count = debug.gethook()
  end
  -- A hook that is written in C could not be put back.
  if not (debug and options and options.timeout) or type(hook) == "string" then
    return xpcall(body, handler, argument)
  end
  local thread = coroutine.running()
  debug.sethook(function()
    local may_go_on, kind, message = heed(handle)
    if not may_go_on and coroutine.running() == thread then
      if debug.getinfo(2, "S").source ~= "=libqueue" then
        error(new_error(kind, message))
      end
    end
  end, "", INSTRUCTIONS_BETWEEN_LOOKS)
  return restoring(hook, mask, count, xpcall(body, handler, argument))
end

return calls
