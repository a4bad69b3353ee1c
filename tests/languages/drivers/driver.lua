-- Makes the calls that ../drivers.py asks for, in Lua.

local handles, messages = { [0] = require("libqueue") }, {}
local unpack = table.unpack or unpack

local function decode(kind, digits)
  if kind == "list" or kind == "map" then
    local items, map = {}, {}
    for item in digits:gmatch("(%x*)%.") do
      items[#items + 1] = decode("text", item)
    end
    for at = 1, #items, 2 do
      map[items[at]] = items[at + 1]
    end
    return kind == "list" and items or map
  end
  local data = digits:gsub("..", function(byte)
    return string.char(tonumber(byte, 16))
  end)
  if kind == "flag" then
    return data == "1"
  end
  return kind == "number" and tonumber(data) or kind == "message" and messages[data] or data
end

local function encode(value)
  if type(value) == "table" then
    local digits = ""
    for key, item in pairs(value) do
      if type(item) == "table" then
        digits = digits .. encode({ ("%.3f"):format(item.at), item.host, item.pid, item.cause })
      else
        digits = digits .. (type(key) == "string" and encode(key) .. "." or "")
        digits = digits .. encode(item) .. "."
      end
    end
    return digits
  end
  local text = type(value) == "boolean" and (value and "1" or "0") or tostring(value)
  return (text:gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end))
end

local function records(result)
  if result == nil then
    return ""
  elseif type(result) ~= "table" then
    return " result=" .. encode(result)
  elseif getmetatable(result) then
    handles[#handles + 1] = result
    return records(#handles)
  end
  local list, fields = "", ""
  for _, item in ipairs(result) do
    list = list .. records(item)
  end
  for name, value in pairs(result) do
    fields = fields .. (type(name) == "string" and name .. "=" .. encode(value) .. "," or "")
  end
  if result.body then
    messages[result.id] = result
  end
  return list .. " " .. fields
end

-- The calls whose arguments are not simply followed by a table of options.
local verbs = {}

function verbs.open(libqueue, arguments, options)
  return libqueue.open(arguments[1], options)
end

function verbs.join(txn, arguments, options)
  local on = options.on
  options.on = nil
  return txn:join(arguments[1], on, options)
end

function verbs.commit_and_report(txn)
  txn:commit()
  return txn:duplicates()
end

function verbs.extend(txn, _, options)
  return txn:extend(options.lease)
end

function verbs.peek(store, arguments, options)
  local page, cursor = store:peek(arguments[1], options)
  page[#page + 1] = { next = cursor, last = 1 }
  return page
end

function verbs.table_scan(txn, arguments, options)
  local prefix = options.prefix
  options.prefix = nil
  return txn:table(arguments[1]):scan(prefix, options)
end

for _, name in ipairs({ "get", "put", "delete" }) do
  verbs["table_" .. name] = function(txn, arguments)
    local rows = txn:table(arguments[1])
    return rows[name](rows, unpack(arguments, 2))
  end
end

-- Plain Lua cannot poll, but Linux shows what poll would look at.
function verbs.is_readable(watch)
  local file = assert(io.open("/proc/self/fdinfo/" .. watch:fileno()))
  local count = file:read("*a"):match("eventfd%-count:%s*(%x+)")
  file:close()
  return tonumber(count, 16) > 0
end

local function call(handle, verb, arguments, options)
  if verbs[verb] then
    return verbs[verb](handle, arguments, options)
  end
  arguments[#arguments + 1] = next(options) and options or nil
  return handle[verb](handle, unpack(arguments))
end

for line in io.lines() do
  local number, verb, words = line:match("^(%d+) (%S+)(.*)")
  local arguments, options = {}, {}
  for name, kind, digits in words:gmatch(" ([%w_]*):(%a+):(%S*)") do
    if name == "" then
      arguments[#arguments + 1] = decode(kind, digits)
    else
      options[name] = decode(kind, digits)
    end
  end
  local ok, result = pcall(call, handles[tonumber(number)], verb, arguments, options)
  io.write(ok and "ok" .. records(result) or "error " .. (result.kind or error(result)), "\n")
  io.flush()
end
