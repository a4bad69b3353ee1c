-- Makes the one call on runs that ../test_runs.py asks for, in Lua.

local store = require("libqueue").open()
local verb, id, second, third, fourth = ...

-- Lua has no JSON of its own, so a test's values come and go as the input and result of a run.
local function value_of(holder)
  return store:run(holder, function(_, input)
    return input
  end)
end

local workflows = {}

function workflows.echo(run, input)
  return run:step("echo", function()
    return input
  end, { arguments = input })
end

function workflows.listen(run)
  return { run:receive("note"), (run:receive("note")) }
end

function workflows.parent(run, input)
  return run:result(run:start("echo", input))
end

function workflows.flaky(run)
  run:step("pay", function()
    error("declined", 0)
  end, { retries = 1, backoff = 0 })
end

function workflows.nap(run)
  if run:patched("rest") then
    run:sleep(3600)
  end
end

function workflows.choose(run, input)
  if not input then
    run:continue_as_new((run:receive_any({ "yes", "no" })))
  end
  return { input, run:wait({ "slow", "quick" })[1] }
end

local function list(rows, ...)
  for _, row in ipairs(rows) do
    local words = {}
    for at, name in ipairs({ ... }) do
      words[at] = row[name] or ""
    end
    print(table.concat(words, "|"))
  end
end

local verbs = {}

function verbs.work()
  store:run_worker(workflows, { until_idle = true })
end

function verbs.run()
  store:run(id, workflows[second], { timeout = 0 })
end

function verbs.start(target)
  target:start(second, value_of(third), { id = id })
end

function verbs.signal(target)
  target:signal(id, second, value_of(third), { key = fourth })
end

function verbs.copy_result()
  store:start("echo", store:result(id, { timeout = 0 }), { id = second })
end

function verbs.run_info()
  list({ store:run_info(id) }, "workflow", "state", "parent", "signal")
end

function verbs.runs()
  list(store:runs({ state = id, after = second, limit = 2 }), "id")
end

function verbs.steps()
  list(store:steps(id), "number", "name", "state", "attempts")
end

function verbs.fork()
  store:fork(id, tonumber(second), { id = third })
end

function verbs.prune()
  print(store:prune({ older_than = tonumber(id) }))
end

local ok, failure = pcall(function()
  local ending, inner = verb:match("^(%a+):(%a+)$")
  if ending then
    local txn = store:begin()
    verbs[inner](txn)
    txn[ending](txn)
  elseif verbs[verb] then
    verbs[verb](store)
  else
    store[verb](store, id)
  end
end)
if not ok then
  print("error " .. (failure.kind or error(failure)))
end
