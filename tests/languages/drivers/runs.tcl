# Makes the one call on runs that ../test_runs.py asks for, in Tcl.

package require libqueue

set store [libqueue::open]
lassign $argv verb id second third fourth

proc value_of {holder} { $::store run $holder run { $run input -json } -json }

proc echo {run input} { $run step echo { set input } -json -arguments $input }

proc listen {run input} { return "\[[$run receive note -json],[$run receive note -json]\]" }

proc parent {run input} { $run result [$run start echo -json -input $input] -json }

proc flaky {run input} { $run step pay { error declined } -retries 1 -backoff 0 }

proc nap {run input} { if {[$run patched rest]} { $run sleep 3600 } }

proc choose {run input} {
    if {$input in {{} null}} { $run continue_as_new -input [lindex [$run receive_any {yes no}] 0] }
    return "\[$input,\"[$run wait {slow quick}]\"\]"
}

proc show {rows args} {
    foreach row $rows { puts [join [lmap name $args { dict get $row $name }] |] }
}

try {
    set target $store
    if {[regexp {^(\w+):(\w+)$} $verb -> ending verb]} { set target [$store begin] }
    switch $verb {
        work {
            foreach name {echo listen parent flaky nap choose} { dict set workflows $name $name }
            $store run_worker $workflows -json -until_idle true
        }
        run { $store run $id run { $second $run [$run input -json] } -json -timeout 0 }
        start { $target start $second -id $id -json -input [value_of $third] }
        signal { $target signal $id $second -json -value [value_of $third] -key $fourth }
        copy_result { $store start echo -id $second -json -input [$store result $id -json -timeout 0] }
        run_info { show [list [$store run_info $id]] workflow state parent signal }
        runs { show [$store runs -state $id -after $second -limit 2] id }
        steps { show [$store steps $id] number name state attempts }
        fork { $store fork $id $second -id $third }
        prune { puts [$store prune -older_than $id] }
        default { $store $verb $id }
    }
    if {$target ne $store} { $target $ending }
} trap LIBQUEUE {- options} {
    puts "error [lindex [dict get $options -errorcode] 1]"
}
