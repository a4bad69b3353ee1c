//! The tree's `/runs`, which no shell can fill.

use super::machine::Machine;
use super::*;
use crate::tree::{Access, File, Node, Tree};
use crate::types::Stop;
use crate::{Outcome, StepOptions, Value};

#[test]
fn a_finished_run_shows_its_journal_and_result() -> Result<()> {
    let store = Machine::new().open_unsynced();
    store.start("order", Some("r"), &Value::default())?;
    let mut run = store.worker(&["order"])?.next(Duration::ZERO)?.unwrap();
    run.step("charge", &StepOptions::new())?;
    run.record(&Outcome::Done(Value::json("1041")))?;
    run.finish(&Outcome::Done(Value::json("\"sent\"")))?;

    let root = Node::root(Tree::new(store)?.private_view());
    let read = |name| {
        let node = ["runs", "r", name].iter().try_fold(root.clone(), |node, it| node.lookup(it));
        let file = File::open(node.unwrap(), Access::default()).unwrap();
        String::from_utf8(file.read(0, 1000, Stop::NEVER).unwrap()).unwrap()
    };
    assert!(read("status").starts_with("state=done\nworkflow=order\n"));
    assert_eq!(read("journal"), "1\tcharge()\tdone\t1\t1041\n");
    assert_eq!(read("result"), "\"sent\"");
    Ok(())
}
