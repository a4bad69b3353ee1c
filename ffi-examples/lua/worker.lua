-- Takes each message of "jobs", and enqueues its SHA-256 on "results" with the job's tags.
-- Start as many as you like, and kill any: each job gets exactly one result.

local libqueue = require("libqueue")

-- Lua's pipes go one way, so the answer comes back through a file.
local function checksum(body)
  local path = os.tmpname()
  local pipe = assert(io.popen("sha256sum >" .. path, "w"))
  pipe:write(body)
  pipe:close()
  local file = assert(io.open(path))
  os.remove(path)
  return file:read("*L"), file:close()
end

libqueue.open():work("jobs", function(job)
  return assert(checksum(job.body), "sha256sum failed")
end, { to = "results" })
