-- Makes objects of the native functions, and errors of their failures.
-- Each object is a table around its handle, which ends when it is closed or collected.

local native_store, native_txn, version, null, Array = ...

local Error = {}

function Error:__tostring()
  return self.where .. self.message
end

function Error.__concat(left, right)
  return tostring(left) .. tostring(right)
end

-- An error that is a table gets no position from Lua.
local function position_of_caller()
  local level, frame = 1
  repeat
    level = level + 1
    frame = debug and debug.getinfo(level, "Sl")
  until not frame or (frame.source ~= "=libqueue" and frame.currentline > 0)
  return frame and ("%s:%d: "):format(frame.short_src, frame.currentline) or ""
end

local function new_error(kind, message)
  return setmetatable({ kind = kind, message = message, where = position_of_caller() }, Error)
end

local function check(ok, ...)
  if ok then
    return ...
  end
  error(new_error(...))
end

local function class(name)
  local methods = { __name = "libqueue." .. name }
  methods.__index = methods
  return methods
end

local Store, Transaction, Table, Watch =
  class("Store"), class("Transaction"), class("Table"), class("Watch")

local function check_self(self, expected)
  if getmetatable(self) ~= expected then
    check(false, "invalid", "expected a " .. expected.__name .. "; call its methods with a colon")
  end
  return self
end

local function method(owner, native)
  return function(self, ...)
    return check(native(check_self(self, owner)._handle, ...))
  end
end

local function making(product, make)
  return function(...)
    return setmetatable({ _handle = make(...) }, product)
  end
end

for name in ([[enqueue interrupt stats oldest_age settings configure queues tables claims peek
               move purge remove upgrade backup compact close start signal result runs run_info
               steps history events cancel retry fork prune workers run_queues run_settings
               configure_runs add_schedule remove_schedule pause_schedule resume_schedule
               trigger_schedule schedules]]):gmatch("%S+") do
  Store[name] = method(Store, native_store[name])
end
for name in ([[enqueue dequeue dequeue_any dequeue_many join messages release fail reject extend
               rollback detach start signal]]):gmatch("%S+") do
  Transaction[name] = method(Transaction, native_txn[name])
end
for name in ("get put delete scan"):gmatch("%S+") do
  Table[name] = function(self, ...)
    return check(native_txn[name](check_self(self, Table)._handle, self._name, ...))
  end
end
Store.begin = making(Transaction, method(Store, native_store.begin))
Store.resume = making(Transaction, method(Store, native_store.resume))
Store.watch = making(Watch, method(Store, native_store.watch))
Watch.fileno = method(Watch, native_store.watch_fileno)
Watch.close = method(Watch, native_store.watch_close)

-- Leaving a scope never commits: it cannot tell success from a coroutine being closed.
Transaction.__close = method(Transaction, native_txn.close)
Store.__close = Store.close
Watch.__close = Watch.close

function Transaction:commit()
  self._committed = method(Transaction, native_txn.commit)(self)
end

function Transaction:duplicates()
  if not check_self(self, Transaction)._committed then
    check(false, "invalid", "duplicates are known only after the commit")
  end
  return check(native_txn.duplicates(self._committed))
end

function Transaction:table(name)
  method(Transaction, native_txn.table)(self, name)
  return setmetatable({ _handle = self._handle, _name = name }, Table)
end

local is_open = method(Transaction, native_txn.is_open)

local function commit_and_return(txn, ...)
  if is_open(txn) then
    txn:commit()
  end
  return ...
end

local function end_after_pcall(txn, ok, ...)
  if ok then
    return commit_and_return(txn, ...)
  end
  txn:__close()
  error((...), 0)
end

-- Where there are to-be-closed variables, they keep tracebacks whole and see `coroutine.close`.
local run_closing = load([[
  local commit_and_return, body, opened = ...
  local txn <close> = opened
  return commit_and_return(txn, body(txn))
]], "=libqueue")

function Store:transaction(body)
  if type(body) ~= "function" then
    check(false, "invalid", "transaction takes a function; begin returns one to end by hand")
  end
  local txn = Store.begin(self)
  if run_closing then
    return run_closing(commit_and_return, body, txn)
  end
  return end_after_pcall(txn, pcall(body, txn))
end

function Store:__tostring()
  return ("libqueue.Store: %s"):format(self.location)
end

local libqueue = { FOREVER = math.huge, NULL = null, VERSION = version }

function libqueue.array(items)
  return setmetatable(items or {}, Array)
end

function libqueue.reject(reason)
  error(new_error("rejected", tostring(reason)))
end

function libqueue.open(location, options)
  local handle, resolved = check(native_store.open(location, options))
  return setmetatable({ _handle = handle, location = resolved }, Store)
end

return libqueue, {
  Error = Error,
  Store = Store,
  Transaction = Transaction,
  check = check,
  check_self = check_self,
  class = class,
  new_error = new_error,
  position_of_caller = position_of_caller,
}
