# Makes the calls that ../drivers.py asks for, in Tcl.

package require libqueue

set handles libqueue

proc decode {type digits} {
    switch $type {
        list - map { lmap item [lrange [split $digits .] 0 end-1] { decode text $item } }
        bytes { binary decode hex $digits }
        message { set ::messages([decode text $digits]) }
        default { encoding convertfrom utf-8 [binary decode hex $digits] }
    }
}

proc encode {text} { binary encode hex [encoding convertto utf-8 $text] }

proc encode_all {items} { join [lmap item $items { string cat [encode $item] . }] "" }

proc record {fields} {
    if {[dict exists $fields body]} { set ::messages([dict get $fields id]) $fields }
    set answer ,
    dict for {name value} $fields {
        switch $name {
            body - key - value { append answer $name=[binary encode hex $value], }
            tags - copy_to { append answer $name=[encode_all $value], }
            failures { append answer $name=[encode_all [concat {*}[lmap it $value { dict values $it }]]], }
            default { if {$value ne ""} { append answer $name=[encode $value], } }
        }
    }
    return $answer
}

proc records {list} { lmap fields $list { record $fields } }

proc results {args} { lmap value $args { record [list result $value] } }

proc new_handle {command} { results [expr {[llength [lappend ::handles $command]] - 1}] }

proc call {handle verb args} {
    switch $verb {
        open { new_handle [libqueue::open {*}$args] }
        begin - resume { new_handle [$handle $verb {*}$args] }
        watch { new_handle [$handle watch {*}$args { set is_readable 1 }] }
        is_readable {
            set ::is_readable 0
            set timer [after 5 { set is_readable $is_readable }]
            vwait ::is_readable
            after cancel $timer
            results $::is_readable
        }
        commit_and_report {
            $handle commit -duplicates ids
            results {*}$ids
        }
        dequeue - dequeue_any - stats - settings {
            set fields [$handle $verb {*}$args]
            if {$fields ne ""} { list [record $fields] }
        }
        dequeue_many - join - messages - claims { records [$handle $verb {*}$args] }
        peek {
            set page [$handle peek {*}$args]
            records [list {*}[dict get $page messages] [dict remove $page messages]]
        }
        table_get {
            if {[$handle table exists {*}$args]} {
                list result=[binary encode hex [$handle table get {*}$args]]
            }
        }
        table_put { $handle table put {*}$args }
        table_delete { $handle table delete {*}$args }
        table_scan {
            lmap {key value} [$handle table scan {*}$args] { record [list key $key value $value] }
        }
        default { results {*}[$handle $verb {*}$args] }
    }
}

while {[gets stdin line] >= 0} {
    set words [lassign $line number verb]
    set arguments {}
    foreach word $words {
        lassign [split $word :] name type digits
        if {$name ne ""} { lappend arguments -$name }
        lappend arguments [decode $type $digits]
    }
    if {$verb eq "enqueue" && [string match :text:* [lindex $words 1]]} { lappend arguments -text }
    try {
        puts "ok [join [call [lindex $handles $number] $verb {*}$arguments]]"
    } trap LIBQUEUE {- options} {
        puts "error [lindex [dict get $options -errorcode] 1]"
    }
    flush stdout
}
