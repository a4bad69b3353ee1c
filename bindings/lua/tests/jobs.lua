-- Lua's `work`, and the options of runs and steps.

local libqueue = require("libqueue")
local tests, assert_equal, assert_raises = ...

-- LuaJIT calls no hook in code that it has compiled.
local function spin()
  while true do
    pcall(error)
  end
end
if rawget(_G, "jit") then
  _G.jit.off(spin)
end

local function field_of_each(records, name)
  local values = {}
  for at, record in ipairs(records) do
    values[at] = tostring(record[name])
  end
  return table.concat(values, " ")
end

function tests.work_takes_every_way_of_failing_for_a_failure(store)
  local ways = {
    function() return "result" end,
    function() end,
    function() return nil, "down" end,
    function() return false end,
    function() error("download interrupted!", 0) end,
    function() libqueue.reject("malformed") end,
    function() return {} end,
    spin,
  }
  store:configure("jobs", { max_attempts = 1 })
  for number in ipairs(ways) do
    store:enqueue("jobs", tostring(number))
  end
  store:work("jobs", function(job)
    return ways[tonumber(job.body)]()
  end, { to = "results", until_empty = true, timeout = 0.5 })
  assert_equal(field_of_each(store:peek("results"), "body"), "result")
  local dead = store:peek("jobs.dead")
  assert_equal(field_of_each(dead, "body"), "3 4 5 6 7 8")
  assert_equal(dead[1].failures[1].cause, "down")
  assert_equal(dead[4].tags["lq.reason"], "malformed")
  assert(dead[6].failures[1].cause:find("timed out after 500ms"))
end

function tests.ctrl_c_gives_a_job_back_uncounted(store)
  store:enqueue("jobs", "x")
  local function interrupted() error("interrupted!") end
  local ok, failure = pcall(store.work, store, { "first", "jobs" }, interrupted)
  assert(not ok and failure:find("interrupted!$"))
  assert_equal(store:peek("jobs")[1].attempt, 1)
end

function tests.an_error_that_only_ends_like_ctrl_c_is_recorded_and_any_can_be_joined_to_text(store)
  local ok, failure = pcall(store.run, store, "r", function(run)
    run:step("fetch", function() error("download interrupted!") end)
  end)
  assert(not ok and ("E: " .. failure .. "."):find("download interrupted!"))
  assert_equal(store:run_info("r").state, "failed")
end

function tests.only_some_failures_are_retried_and_a_timeout_always_is(store)
  local ways = {
    spin,
    function() error({ status = 503 }) end,
    function() error({ status = 400 }) end,
  }
  local calls = 0
  assert_raises("failed", "400", store.run, store, "r", function(run)
    run:step("call", function()
      calls = calls + 1
      run:emit("attempt", calls)
      ways[calls]()
    end, {
      retries = 9,
      max_backoff = 0.001,
      timeout = 0.5,
      retry_on = function(failure) return failure.status == 503 end,
    })
  end)
  assert_equal(field_of_each(store:history("r"), "ending"), "timed_out failed failed")
  assert_equal(field_of_each(store:events("r"), "value"), "1 2 3")
end

function tests.a_retry_goes_back_to_the_step_whose_very_error_ended_the_run(store)
  local function steps_kept(id, choose)
    pcall(store.run, store, id, function(run)
      local _, failure = pcall(run.step, run, "ship", function() error({ code = 1 }) end)
      run:step("refund", function() end)
      error(choose(failure))
    end)
    store:retry(id)
    return #store:steps(id)
  end
  assert_equal(steps_kept("same", function(failure) return failure end), 0)
  assert_equal(steps_kept("alike", function() return { code = 1 } end), 2)
end

function tests.runs_have_options_and_schedules_start_them(store)
  store:configure_runs("mail", { rate = "5/s", keep = "30d" })
  assert_equal(store:run_settings("mail").keep, 30 * 86400)
  store:start("flow", 1, { id = "later", queue = "mail", delay = 60, tags = { kind = "a" } })
  store:start("flow", 2, { id = "other", group = "ann", priority = 3, deadline = 60 })
  store:add_schedule("nightly", { cron = "@daily", start = "flow", input = 3, queue = "mail" })
  local never = { cron = "0 0 30 2 *", start = "flow" }
  assert_raises("invalid", "never fires", store.add_schedule, store, "s", never)
  local id = store:trigger_schedule("nightly")
  local workflows = { flow = function(_, input) return input end }
  store:run_worker(workflows, { queues = { "mail" }, until_idle = true })
  assert_equal(store:result(id), 3)
  assert_equal(field_of_each(store:runs({ newest_first = true }), "state"), "done ready waiting")
  assert_equal(field_of_each(store:runs({ queue = "mail", tags = { kind = "a" } }), "id"), "later")
  store:pause_schedule("nightly")
  assert(store:schedules()[1].paused and #store:workers() == 0)
end
