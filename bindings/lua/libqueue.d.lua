---@meta libqueue
-- Annotations for the Lua language server. Durations and times are in seconds.

---What every call raises.
---@class libqueue.Error
---@field kind string "invalid", "lost", "conflict", "full" and so on
---@field message string
---@field where string The position of the call

---@alias libqueue.Tags table<string, string>

---@class libqueue.Message
---@field id string
---@field queue string
---@field body string
---@field tags libqueue.Tags
---@field priority integer
---@field attempt integer 1 the first time that it is dequeued
---@field enqueued_at number
---@field due_at? number When it will be ready, if a peek found it delayed
---@field group? string
---@field failures libqueue.Failure[] The last five, the oldest first

---@class libqueue.Failure
---@field at number
---@field host string
---@field pid integer
---@field cause string

---@class libqueue.EnqueueOptions
---@field tags? libqueue.Tags
---@field inherit_tags? libqueue.Message Starts from this message's own tags
---@field priority? integer Higher leaves first
---@field delay? number
---@field at? number Not ready before this time
---@field group? string Its messages leave in order
---@field replace? boolean Takes the place of the unclaimed message with this key
---@field ttl? number After this it goes to the dead queue
---@field key? string Dropped if the queue has seen this key within its dedup_window
---@field wait? number How long the commit waits for room in a full queue

---@class libqueue.Filter
---@field match? libqueue.Tags Exact values
---@field prefix? libqueue.Tags How values start
---@field id? string Raises "not_found" if that message is not in the queue

---@class libqueue.ClaimOptions
---@field wait? number How long to wait, or libqueue.FOREVER
---@field lease? number Ends the claim even if this process lives

---@class libqueue.DequeueOptions: libqueue.ClaimOptions, libqueue.Filter

---@class libqueue.BatchOptions: libqueue.DequeueOptions
---@field limit integer
---@field at_least? integer

---@class libqueue.ReleaseOptions
---@field delay? number In place of the queue's backoff
---@field count_attempt? boolean

---@class libqueue.MoveOptions: libqueue.Filter
---@field limit? integer

---@class libqueue.PeekOptions: libqueue.MoveOptions
---@field cursor? string From the page before

---@class libqueue.Stats
---@field ready integer
---@field claimed integer
---@field delayed integer
---@field retrying integer The delayed that were claimed before
---@field behind integer Waiting for earlier messages of their group
---@field enqueued? integer This total and the next four are absent in a store of format 1
---@field committed? integer
---@field failed? integer
---@field dead_lettered? integer
---@field dropped? integer

---Zero turns a setting off, and "default" restores it.
---@class libqueue.Settings
---@field max_attempts? integer|"default"
---@field backoff? number|"default"
---@field max_backoff? number|"default"
---@field lease? number|"default"
---@field max_length? integer|"default"
---@field dedup_window? number|"default"
---@field paused? boolean|"default"
---@field group_limit? integer|"default"
---@field max_claimed? integer|"default"
---@field rate? string Such as "5/s", or "off"
---@field overflow? "reject"|"drop_oldest"|"default"
---@field copy_to? string[]|"default"
---@field worker_max_attempts? integer What max_attempts is for `fail`. It cannot be set
---@field worker_backoff? number What backoff is for `fail`. It cannot be set

---@class libqueue.Claim
---@field queue string
---@field id string
---@field attempt integer
---@field pid integer
---@field host? string
---@field receipt? string
---@field claimed_at number
---@field lease_left? number

---What JSON can hold, or a string of any bytes.
---@alias libqueue.Value nil|boolean|number|string|table|lightuserdata

---@alias libqueue.Workflow fun(run: libqueue.Run, input: libqueue.Value): libqueue.Value
---@alias libqueue.State "ready"|"running"|"waiting"|"blocked"|"done"|"failed"|"cancelled"

---@class libqueue.Placement
---@field queue? string
---@field priority? integer
---@field delay? number
---@field at? number
---@field group? string
---@field tags? table<string, string>
---@field deadline? number Cancels it this long after it was due

---@class libqueue.StartOptions: libqueue.Placement
---@field id? string

---@class libqueue.RunOptions: libqueue.Placement
---@field workflow? string By default that of the run with this id, or else the id
---@field input? libqueue.Value
---@field timeout? number How long to wait for another owner; by default for ever

---@class libqueue.RunFilter
---@field state? libqueue.State
---@field workflow? string
---@field signal? string That it waits for
---@field queue? string
---@field tags? table<string, string>
---@field since? number
---@field newest_first? boolean
---@field after? string The last id of the page before
---@field limit? integer

---@class libqueue.RunInfo
---@field id string
---@field workflow string
---@field state libqueue.State
---@field parent? string
---@field input string A preview
---@field outcome? string A preview of its result or failure, or why it is blocked
---@field signal? string That it waits for
---@field due_at? number When its wait ends at the latest
---@field started_at number
---@field finished_at? number
---@field queue string
---@field priority integer
---@field group? string
---@field tags table<string, string>
---@field deadline? number
---@field step? string The one in flight
---@field needs_worker boolean It is ready, and no living worker can execute it

---@class libqueue.HistoryEntry
---@field number integer
---@field step integer
---@field name string
---@field ending "failed"|"timed_out"|"died"|"superseded"
---@field outcome? string
---@field host? string
---@field pid? integer
---@field started_at number
---@field finished_at number

---@class libqueue.Event
---@field number integer
---@field name string
---@field value libqueue.Value
---@field step? integer
---@field attempt? integer
---@field at number

---@class libqueue.WorkerInfo
---@field host string
---@field pid integer
---@field queues string[] None stands for all
---@field workflows string[]
---@field holds string[]
---@field started_at number
---@field last_seen_at number

---@class libqueue.RunSettings
---@field max_attempts? integer
---@field lease? number
---@field paused? boolean
---@field group_limit? integer
---@field max_claimed? integer
---@field rate? string
---@field keep? number|string

---@class libqueue.Schedule: libqueue.Placement
---@field cron? string
---@field tz? string UTC by default
---@field every? number
---@field start? string A workflow
---@field input? libqueue.Value
---@field enqueue? string A queue
---@field body? string
---@field missed? "one"|"all"|"none"
---@field overlap? "allow"|"skip"

---@class libqueue.ScheduleInfo
---@field name string
---@field cron? string
---@field tz? string
---@field every? number
---@field workflow? string
---@field queue string
---@field missed string
---@field overlap string
---@field paused boolean
---@field module? string
---@field last_at? number
---@field last_id? string
---@field next_at? number

---@class libqueue.WorkOptions
---@field to? string The queue for results
---@field lease? number Unlike the queue's, it is not renewed
---@field timeout? number
---@field until_empty? boolean

---@class libqueue.StepInfo
---@field number integer
---@field name string
---@field state libqueue.State
---@field attempts integer
---@field outcome? string A preview of its result, or of its latest failure
---@field due_at? number
---@field started_at number
---@field finished_at? number
---@field branch integer The branch of a Python workflow that took it, or 0

---@class libqueue.StepOptions
---@field retries? integer How many more attempts a failure gets
---@field backoff? number The pause before the first retry, 1 by default
---@field max_backoff? number
---@field retry_on? fun(failure: any): boolean Which failures get one. A timeout always does
---@field timeout? number For one attempt
---@field repeatable? boolean With false, an attempt that was cut short blocks the run
---@field arguments? libqueue.Value A replay that gives others has diverged

---@class libqueue.Store
---@field location string
local Store = {}

---Runs `body`, and commits unless it raises. Returns what `body` returned.
---@param body fun(txn: libqueue.Transaction): ...
---@return ...
function Store:transaction(body) end

---Begins a transaction to end by hand. It rolls back if it is closed or collected.
---@return libqueue.Transaction
function Store:begin() end

---Begins a transaction that holds the claims of a receipt.
---@param receipt string
---@return libqueue.Transaction
function Store:resume(receipt) end

---Enqueues one message in a transaction of its own.
---@param queue string
---@param body string
---@param options? libqueue.EnqueueOptions
---@return string id
function Store:enqueue(queue, body, options) end

---@param queues string[]
---@return libqueue.Watch
function Store:watch(queues) end

---Ends the next wait of each open transaction, with the error "interrupted".
function Store:interrupt() end

---@param queue string
---@return libqueue.Stats
function Store:stats(queue) end

---How long ago the oldest ready message entered the queue.
---@param queue string
---@return number?
function Store:oldest_age(queue) end

---@param queue string
---@return libqueue.Settings
function Store:settings(queue) end

---Changes some settings, all or none.
---@param queue string
---@param changes libqueue.Settings
function Store:configure(queue, changes) end

---@return string[]
function Store:queues() end

---@return string[]
function Store:tables() end

---Who holds what, the oldest claim first.
---@return libqueue.Claim[]
function Store:claims() end

---Reads unclaimed messages, 100 by default, without claiming them.
---@param queue string
---@param options? libqueue.PeekOptions
---@return libqueue.Message[] messages, string? cursor
function Store:peek(queue, options) end

---Moves unclaimed messages to the end of `to`, in order and at attempt 1.
---@param queue string
---@param to string
---@param options? libqueue.MoveOptions
---@return integer count
function Store:move(queue, to, options) end

---Deletes unclaimed messages.
---@param queue string
---@param options? libqueue.Filter
---@return integer count
function Store:purge(queue, options) end

---Deletes a queue with its messages and settings.
---@param queue string
---@return integer count
function Store:remove(queue) end

---Brings a store that an older libqueue made to the newest format. It needs the store to itself.
function Store:upgrade() end

---Copies the store as it was at one moment to a new or an empty directory.
---@param destination string
function Store:backup(destination) end

---Gives back the disk space that the store no longer needs.
function Store:compact() end

---Executes or resumes the run `id` here, and returns its result. Raises "failed" if it has failed.
---@param id string
---@param workflow libqueue.Workflow
---@param options? libqueue.RunOptions
---@return libqueue.Value
function Store:run(id, workflow, options) end

---Executes runs as they become ready, until `interrupt`, or with `until_idle` until none is.
---@param workflows table<string, libqueue.Workflow>
---@param options? { queues?: string[], until_idle?: boolean }
function Store:run_worker(workflows, options) end

---Starts a run for a worker to take. Starting the same id again does nothing.
---@param workflow string
---@param input? libqueue.Value
---@param options? libqueue.StartOptions
---@return string id
function Store:start(workflow, input, options) end

---Sends a signal. One whose key the run has had under this name is dropped.
---@param id string
---@param name string
---@param value? libqueue.Value
---@param options? { key?: string }
function Store:signal(id, name, value, options) end

---Waits for the run to finish. Raises "timeout", "failed", "cancelled" or "blocked".
---@param id string
---@param options? { timeout?: number }
---@return libqueue.Value
function Store:result(id, options) end

---@param id string
---@return libqueue.RunInfo
function Store:run_info(id) end

---In the order of their ids, or the newest first.
---@param options? libqueue.RunFilter
---@return libqueue.RunInfo[]
function Store:runs(options) end

---@param id string
---@param options? { after?: integer, limit?: integer }
---@return libqueue.StepInfo[]
function Store:steps(id, options) end

---A run's attempts that did not succeed, and the steps that retries have superseded.
---@param id string
---@param options? { after?: integer, limit?: integer }
---@return libqueue.HistoryEntry[]
function Store:history(id, options) end

---With `wait`, it waits for one, or for the run to be over.
---@param id string
---@param options? { after?: integer, limit?: integer, wait?: number }
---@return libqueue.Event[]
function Store:events(id, options) end

---Cancels a run and its children. Its next step raises "cancelled", and it may then clean up.
---@param id string
---@param options? { force?: boolean }
function Store:cancel(id, options) end

---Makes a blocked, failed or cancelled run ready, to make the call that ended it again.
---@param id string
---@param options? { step?: integer }
function Store:retry(id, options) end

---Calls `body` for each message. An error, `false` or `nil, cause` is a failure.
---@param queues string|string[] In order of preference
---@param body fun(job: libqueue.Message): (string|false)?, any
---@param options? libqueue.WorkOptions
function Store:work(queues, body, options) end

---@return libqueue.WorkerInfo[]
function Store:workers() end

---@return string[]
function Store:run_queues() end

---@param queue string
---@return libqueue.RunSettings
function Store:run_settings(queue) end

---@param queue string
---@param changes libqueue.RunSettings
function Store:configure_runs(queue, changes) end

---Adds a schedule, or replaces the one of that name.
---@param name string
---@param schedule libqueue.Schedule
function Store:add_schedule(name, schedule) end

---@return libqueue.ScheduleInfo[]
function Store:schedules() end

---@param name string
function Store:remove_schedule(name) end

---@param name string
function Store:pause_schedule(name) end

---@param name string
function Store:resume_schedule(name) end

---Fires it now.
---@param name string
---@return string id Of the run or the message
function Store:trigger_schedule(name) end

---Starts a copy of a run that keeps the steps before number `step`.
---@param id string
---@param step integer
---@param options? { id?: string }
---@return string id
function Store:fork(id, step, options) end

---Deletes finished runs.
---@param options? { older_than?: number }
---@return integer count
function Store:prune(options) end

---Transactions and watches that are open go on until they end.
function Store:close() end

---@class libqueue.Transaction
local Transaction = {}

---Adds a message at the commit.
---@param queue string
---@param body string
---@param options? libqueue.EnqueueOptions
---@return string id
function Transaction:enqueue(queue, body, options) end

---Claims the next ready message. The commit consumes it.
---@param queue string
---@param options? libqueue.DequeueOptions
---@return libqueue.Message?
function Transaction:dequeue(queue, options) end

---Claims the next ready message of the first of `queues` that has one. One wait covers them all.
---@param queues string[]
---@param options? libqueue.DequeueOptions
---@return libqueue.Message?
function Transaction:dequeue_any(queues, options) end

---Claims from `at_least` to `limit` messages, or none.
---@param queue string
---@param options libqueue.BatchOptions
---@return libqueue.Message[]
function Transaction:dequeue_many(queue, options) end

---Claims one message from each queue, all with the same value for the tag `on`, or none.
---@param queues string[]
---@param on string
---@param options? libqueue.ClaimOptions
---@return libqueue.Message[]?
function Transaction:join(queues, on, options) end

---The messages that the transaction holds, as after `resume`.
---@return libqueue.Message[]
function Transaction:messages() end

---Gives one message back now. The rest of the transaction stays open.
---@param message libqueue.Message
---@param options? libqueue.ReleaseOptions
function Transaction:release(message, options) end

---Gives one message back as a failed job: 5 attempts with backoff, unless its queue says otherwise.
---@param message libqueue.Message
---@param cause string
function Transaction:fail(message, cause) end

---Makes the commit send one message to the dead queue.
---@param message libqueue.Message
---@param reason string
function Transaction:reject(message, reason) end

---Restarts the lease of every claim, for `lease` or each for its own length.
---@param lease? number
function Transaction:extend(lease) end

---@param name string
---@return libqueue.Table
function Transaction:table(name) end

---Starts a run at the commit, for a worker to take. Starting the same id again does nothing.
---@param workflow string
---@param input? libqueue.Value
---@param options? libqueue.StartOptions
---@return string id
function Transaction:start(workflow, input, options) end

---Sends a signal at the commit. One whose key the run has had under this name is dropped.
---@param id string
---@param name string
---@param value? libqueue.Value
---@param options? { key?: string }
function Transaction:signal(id, name, value, options) end

function Transaction:commit() end

---After the commit: the ids of the enqueues that were dropped because of their key.
---@return string[]
function Transaction:duplicates() end

---@param options? libqueue.ReleaseOptions
function Transaction:rollback(options) end

---Ends the transaction, and hands its claims to a receipt that any process can resume.
---@return string receipt
function Transaction:detach() end

---An ordered map. The commit raises "conflict" if what was read here has changed since.
---@class libqueue.Table
local Table = {}

---@param key string
---@return string?
function Table:get(key) end

---@param key string
---@param value string
function Table:put(key, value) end

---@param key string
function Table:delete(key) end

---The rows whose keys start with `prefix`, in order.
---@param prefix? string
---@param options? { after?: string, limit?: integer }
---@return { key: string, value: string }[]
function Table:scan(prefix, options) end

---@class libqueue.Watch
local Watch = {}

---A descriptor that is readable while one of the queues has a ready message. Never read from it.
---@return integer
function Watch:fileno() end

function Watch:close() end

---@class libqueue.Run
---@field id string
---@field workflow string
local Run = {}

---Calls `body` and records how it ended, or else repeats the record. `txn` commits with the step.
---@param name string
---@param body fun(txn: libqueue.Transaction): libqueue.Value
---@param options? libqueue.StepOptions
---@return libqueue.Value
function Run:step(name, body, options) end

---The same in every attempt at the present step, for services that deduplicate.
---@return string
function Run:idempotency_key() end

---Whether the step in progress should end, and raise.
---@return boolean
function Run:should_stop() end

---Appends to the run's events: once, or in a step once for each attempt.
---@param name string
---@param value? libqueue.Value
function Run:emit(name, value) end

---@param seconds number
function Run:sleep(seconds) end

---The next signal's value, libqueue.NULL if it has none, or nil after the timeout.
---@param name string
---@param options? { timeout?: number }
---@return libqueue.Value
function Run:receive(name, options) end

---The name and the value of the oldest signal that has one of `names`, or nil after the timeout.
---@param names string[]
---@param options? { timeout?: number }
---@return string?, libqueue.Value
function Run:receive_any(names, options) end

---The ids of the first `count` runs to finish, which is 1 by default, or fewer after the timeout.
---@param ids string[]
---@param options? { count?: integer, timeout?: number }
---@return string[]
function Run:wait(ids, options) end

---Starts the run again from its top, with `input` and an empty journal. It does not return.
---@param input? libqueue.Value
function Run:continue_as_new(input) end

---Starts a child run, which a worker executes.
---@param workflow string
---@param input? libqueue.Value
---@param options? libqueue.StartOptions
---@return string id
function Run:start(workflow, input, options) end

---Waits for another run's result. Raises "failed" if it has none.
---@param id string
---@return libqueue.Value
function Run:result(id) end

---True unless the run has already gone past this point without asking.
---@param name string
---@return boolean
function Run:patched(name) end

---@class libqueue
---@field FOREVER number A wait with no end
---@field NULL lightuserdata JSON's null
---@field VERSION string
local libqueue = {}

---Opens a store, creating it if it is missing. The default is $LQ_STORE.
---@param location? string
---@param options? { sync?: boolean }
---@return libqueue.Store
function libqueue.open(location, options) end

---Marks a table as a JSON array, even when it is empty.
---@param items? table
---@return table
function libqueue.array(items) end

---Raises an error that ends the attempts at a step or a job.
---@param reason string
function libqueue.reject(reason) end

return libqueue
