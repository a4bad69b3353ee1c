-- What is Lua's own about workflows. run.lua loads this.

local tests, assert_equal, assert_raises = ...
local libqueue = require("libqueue")

local function work(store, flow)
  store:run_worker({ flow = flow }, { until_idle = true })
end

-- Executes `body` twice: once for real, and once in replay.
local function twice(store, body)
  local id, times = store:start("flow"), 0
  local function flow(run)
    body(run)
    times = times + 1
    run:receive("go")
  end
  work(store, flow)
  store:signal(id, "go")
  work(store, flow)
  store:result(id)
  assert_equal(times, 2)
  return id
end

local function returning(value)
  return function()
    return value
  end
end

local function raising(failure)
  return function()
    error(failure, 0)
  end
end

function tests.values_are_the_same_on_the_first_run_and_on_replay(store)
  local id = twice(store, function(run)
    for _, value in ipairs({ false, "", "é\0", "\255\0", 7, 0.1 + 0.2, 2 ^ 53, 1e300 }) do
      local back = run:step("echo", returning(value))
      assert_equal(back, value)
      assert_equal(tostring(back), tostring(value))
    end
    assert_equal(run:step("echo", returning(nil)), nil)
    local given = setmetatable({ a = { 1, libqueue.NULL }, b = {}, c = libqueue.array() }, {})
    local back = run:step("echo", returning(given))
    assert(back ~= given and not getmetatable(back) and back.a[2] == libqueue.NULL)
    run:step("echo", returning(back))
  end)
  assert_equal(store:steps(id, { after = 10 })[1].outcome, '{"a":[1,null],"b":{},"c":[]}')
end

function tests.what_json_cannot_hold_is_refused_or_blocks_the_run(store)
  local loop = {}
  loop.self = loop
  for cause, value in pairs({
    ["a function"] = { print },
    ["NaN"] = 0 / 0,
    ["holds itself"] = loop,
    ['the key "x"'] = { 1, x = 2 },
    ["the key 5"] = { [5] = 1 },
    ["1 to n"] = { 1, nil, 3 },
    ["not UTF-8"] = { "\255" },
  }) do
    assert_raises("invalid", cause, store.start, store, "flow", value)
    assert_raises("blocked", cause, store.run, store, "step " .. cause, function(run)
      pcall(run.step, run, "make", returning(value))
    end)
    assert_raises("blocked", cause, store.run, store, "run " .. cause, returning(value))
  end
end

function tests.a_failed_step_raises_its_own_error_on_replay_too(store)
  local id = twice(store, function(run)
    local function failure_of(body, options)
      return select(2, pcall(run.step, run, "try", body, options))
    end
    assert_equal(failure_of(raising("no\nfunds"), { retries = 2, backoff = 0 }), "no\nfunds")
    assert_equal(failure_of(raising({ code = 402 })).code, 402)
    assert_equal(failure_of(raising({ print })), "a table that JSON cannot hold")
    assert_raises("invalid", "cannot begin inside", run.step, run, "outer", function()
      run:sleep(1)
    end)
  end)
  assert_equal(store:steps(id)[1].attempts, 3)
end

function tests.a_failed_run_has_its_steps_traceback_and_can_be_retried(store)
  local is_up = false
  local function call_the_bank()
    return is_up or error("declined")
  end
  local function flow(run)
    return run:step("pay", function()
      return (call_the_bank())
    end)
  end
  assert_raises("failed", "call_the_bank", store.run, store, "r", flow)
  is_up = true
  assert_raises("failed", "declined", store.run, store, "r", flow)
  store:retry("r")
  assert_equal(store:run("r", flow), true)
end

function tests.pcall_sees_neither_parking_nor_divergence(store)
  local returns = 0
  store:start("flow", nil, { id = "r" })
  work(store, function(run)
    run:step("pay", returning(1), { arguments = { 5 } })
    pcall(run.sleep, run, 3600)
    returns = returns + 1
  end)
  assert_equal(store:run_info("r").state, "waiting")
  assert_raises("diverged", "workflows.lua:", store.run, store, "r", function(run)
    pcall(run.step, run, "pay", returning(1), { arguments = { 6 } })
    returns = returns + 1
  end)
  assert_equal(returns, 0)
end

function tests.a_halt_caught_in_another_coroutine_still_ends_the_run(store)
  store:start("flow", nil, { id = "r" })
  work(store, function(run)
    coroutine.resume(coroutine.create(run.sleep), run, 3600)
    return "fine"
  end)
  assert_equal(store:run_info("r").state, "waiting")
end

function tests.a_step_commits_with_its_transaction_or_not_at_all(store)
  local tries = 0
  store:enqueue("in", "x")
  store:configure("out", { max_length = 1 })
  store:run("r", function(run)
    run:step("move", function(txn)
      tries = tries + 1
      txn:enqueue("out", txn:dequeue("in").body .. tries)
      assert(tries > 1)
      if not txn:table("t"):get("k") then
        store:transaction(function(other)
          other:table("t"):put("k", "1")
        end)
      end
    end, { retries = 1, backoff = 0 })
    assert_raises("full", "max_length", run.step, run, "add", function(txn)
      txn:enqueue("out", "y")
    end)
  end)
  assert_equal(store:peek("out")[1].body, "x3")
  assert_equal(store:stats("in").ready, 0)
end

function tests.a_workflow_can_yield_and_be_abandoned(store)
  local function execute()
    return store:run("r", function(run)
      return run:step("ask", function()
        return coroutine.yield("question")
      end)
    end, { timeout = 0 })
  end
  assert_equal(coroutine.wrap(execute)(), "question")
  collectgarbage()
  collectgarbage()
  local second = coroutine.wrap(execute)
  second()
  assert_equal(second("answer"), "answer")
end

function tests.ctrl_c_leaves_the_run_ready_with_nothing_recorded(store)
  local _, failure = pcall(store.run, store, "r", function(run)
    pcall(run.step, run, "pay", raising("flow.lua:1: interrupted!"))
  end)
  assert_equal(failure, "flow.lua:1: interrupted!")
  assert_equal(store:run_info("r").state .. #store:steps("r"), "ready0")
end

function tests.a_worker_stops_when_interrupted(store)
  store:start("flow")
  store:start("flow")
  store:run_worker({
    flow = function()
      store:interrupt()
    end,
  })
  assert_equal(#store:runs({ state = "ready" }), 1)
  assert_raises("invalid", "needs a name", store.run_worker, store, { print })
end
