-- Prints the module's functions, methods, options and record fields. It runs on the sample store.
-- luacheck: std max

local libqueue = require("libqueue")
local unpack = table.unpack or unpack

local function print_fields(name, record)
  for key, value in pairs(record) do
    if key:sub(1, 1) ~= "_" or key == "__close" or key == "__tostring" then
      print(("%s.%s: %s"):format(name, key, type(value)))
    end
  end
end

local function print_records(name, records)
  for _, record in ipairs(records) do
    print_fields(name, record)
  end
end

local function nothing() end

-- What comes before the options, where strings will not do.
local ARGUMENTS = {
  ["libqueue.open"] = { os.getenv("LQ_STORE") },
  ["Run:step"] = { "name", nothing },
  ["Store:fork"] = { "id", 1 },
  ["Store:run"] = { "id", nothing },
  ["Store:run_worker"] = { { workflow = nothing } },
  ["Store:work"] = { "q", nothing },
  ["Transaction:join"] = { { "a", "b" }, "tag" },
  ["Transaction:release"] = { {} },
}
local STRINGS = { "x", "x", "x", "x" }

-- Tries an unknown option in each place, since a call answers one with those that it knows.
local function print_options(name, call)
  local arguments = ARGUMENTS[name] or STRINGS
  for place = 1, #arguments + 1 do
    local words = { unpack(arguments, 1, place - 1) }
    words[place] = { ["?"] = true, limit = name == "Transaction:dequeue_many" and 1 or nil }
    local ok, failure = pcall(call, unpack(words))
    local known = not ok and tostring(failure):match('no option "%?" here, only (.*)')
    if known then
      for option in known:gmatch("[%w_]+") do
        print(("%s(#%d.%s)"):format(name, place, option))
      end
      return
    end
  end
end

-- Each call gets a new object, since some end theirs.
local function print_class(class, make)
  local sample = make()
  print_fields(class, sample)
  print_fields(class, getmetatable(sample))
  for key, method in pairs(getmetatable(sample)) do
    -- That one takes any table for its input, and would start the probe again for ever.
    if key:sub(1, 1) ~= "_" and key ~= "continue_as_new" then
      print_options(class .. ":" .. key, function(...) return method(make(), ...) end)
    end
  end
end

local store = libqueue.open()
print_fields("libqueue", libqueue)
print_options("libqueue.open", libqueue.open)

print_records("message", store:peek("my-queue"))
print_records("claim", store:claims())
print_records("row", store:begin():table("my-table"):scan())
print_records("run_info", store:runs())
print_records("step", store:steps("my-parent"))
print_records("history", store:history("my-child"))
print_records("event", store:events("my-child", { limit = 1 }))
print_records("worker", store:workers())
print_records("schedule", store:schedules())
print_fields("run_settings", store:run_settings("default"))
print_fields("stats", store:stats("my-queue"))
print_fields("settings", store:settings("my-queue"))
for name, value in pairs(store:settings("my-queue")) do
  store:configure("my-set", { [name] = value })
  print(("Store:configure(#2.%s)"):format(name))
end
local _, failure = pcall(store.run_info, store, "missing")
print_fields("error", failure)
print_fields("error", getmetatable(failure))

print_class("Store", libqueue.open)
print_class("Transaction", function() return store:begin() end)
print_class("Table", function() return store:begin():table("t") end)
print_class("Watch", function() return store:watch({ "q" }) end)
store:run("probe", function(run)
  print_class("Run", function() return run end)
end)
