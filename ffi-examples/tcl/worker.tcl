# Takes each message of "jobs", and enqueues its SHA-256 on "results" with the job's tags.
# Start as many as you like, and kill any: each job gets exactly one result.

package require libqueue

proc checksum {body} {
    set pipe [open |sha256sum r+b]
    try {
        puts -nonewline $pipe $body
        close $pipe write
        read $pipe
    } finally {
        close $pipe
    }
}

[libqueue::open] work jobs job { checksum [dict get $job body] } -to results
