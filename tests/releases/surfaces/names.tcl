# Prints the package's commands, subcommands, options and dict keys. It runs on the sample store.

package require libqueue

# No call takes these words, so each answers with its usage or with its subcommands.
proc complaint {command} {
    if {![catch {{*}$command {*}[lrepeat 9 -?]} message]} { error "$command took any words" }
    return $message
}

proc print_usage {name usage} {
    set place 0
    foreach word [regexp -all -inline {\?[^?]+\?|-\w+ \w+|\w+} $usage] {
        if {[regexp {^\??(-\w+)( \w+)?} $word -> option value]} {
            puts "$name $option[expr {$value eq "" ? "" : " VALUE"}]"
        } else {
            incr place
        }
    }
    puts "$name takes $place"
}

proc print_command {name command} {
    set message [complaint $command]
    if {[regexp {^bad subcommand .*: must be (.*)} $message -> subcommands]} {
        foreach subcommand [regsub -all {,| or } $subcommands " "] {
            # Its options are the settings, which are tried below.
            if {$subcommand eq "configure"} continue
            print_command "$name $subcommand" [list {*}$command $subcommand]
        }
    } elseif {[regexp {^bad option .*: expected (.*)} $message -> usage]} {
        print_usage $name $usage
    } elseif {[regexp "^wrong # args: should be \"$command ?(.*)\"" $message -> usage]} {
        print_usage $name $usage
    } else {
        error "cannot tell the usage of $name from: $message"
    }
}

proc print_keys {name records} {
    foreach record $records {
        foreach key [dict keys $record] { puts "$name has $key" }
    }
}

foreach command [info commands ::libqueue::*] { print_command $command $command }
set store [libqueue::open]
print_command {$store} $store
print_command {$txn} [$store begin]
print_command {$watch} [$store watch q {}]
$store run probe run { print_command {$run} $run }

dict for {name value} [$store settings my-queue] {
    $store configure my-set -$name $value
    puts "\$store configure -$name VALUE"
}
print_keys page [list [$store peek my-queue]]
print_keys message [dict get [$store peek my-queue] messages]
print_keys claim [$store claims]
print_keys run_info [$store runs]
print_keys step [$store steps my-parent]
print_keys history [$store history my-child]
print_keys event [$store events my-child -limit 1]
print_keys worker [$store workers]
print_keys schedule [$store schedules]
print_keys run_settings [list [$store run_settings default]]
print_keys stats [list [$store stats my-queue]]
print_keys settings [list [$store settings my-queue]]
