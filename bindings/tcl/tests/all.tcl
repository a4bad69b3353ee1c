# What is Tcl's own about the package. Run with TCLLIBPATH set.

package require tcltest 2.5
tcltest::configure -testdir [file dirname [file normalize [info script]]] {*}$argv
# Workers report on stderr, which tcltest takes for a fault of any file that it runs as a process.
tcltest::configure -singleproc 1
exit [tcltest::runAllTests]
