//! Real power cuts: a virtual machine with the store on an ext4 disk is killed, and booted again.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use fastrand::Rng;
use queue::{OpenOptions, Store};

use crate::assert_passes_check;
use crate::ledger::{self, Promise, Worker};
use crate::stage::{CUE, Stage, say};
use crate::support::Running;

/// In the guest: judges what the last boot left, and then works until the power goes.
fn boot(path: &Path, promises: &str) {
    let promises: Vec<Promise> = serde_json::from_slice(&fs::read(promises).unwrap()).unwrap();
    if !promises.is_empty() {
        assert_passes_check(path);
    }
    let store = Store::open(path).unwrap();
    ledger::prepare(&store);
    say(ledger::verify(&store, &promises));
    let seed = promises.len() as u64 * 3;
    std::thread::scope(|scope| {
        for (seed, syncs) in (seed..).zip([true, true, false]) {
            let mut worker =
                Worker::new(OpenOptions::new().sync(syncs).open(path).unwrap(), seed, 30);
            let mut tell = move |promise: Promise| {
                if syncs {
                    say(serde_json::to_string(&promise).unwrap());
                }
            };
            scope.spawn(move || {
                loop {
                    worker.work(&mut tell).unwrap()
                }
            });
        }
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_machine_that_loses_its_power_keeps_what_was_confirmed() {
    let stage = Stage::new(boot);
    let [disk, script, told] =
        ["disk", "script", "promises"].map(|name| stage.path().with_file_name(name));
    File::create(&disk).unwrap().set_len(512 << 20).unwrap();
    assert!(Command::new("mkfs.ext4").arg("-q").arg(&disk).status().unwrap().success());
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let actor = format!("{program:?} --exact --ignored --nocapture {}", test.name().unwrap());
    let lines = format!(
        "mount -t ext4 /dev/vda /mnt && ACTOR_STORE=/mnt/store ACTOR_ROLE={told:?} {actor}"
    );
    fs::write(&script, lines).unwrap();

    let (mut promises, mut rng, cuts) = (Vec::<Promise>::new(), Rng::with_seed(3), 20);
    for boots in 0..=cuts {
        fs::write(&told, serde_json::to_vec(&promises).unwrap()).unwrap();
        let mut vm = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/v9fs-vm"));
        for item in [&program, Path::new(env!("CARGO_BIN_EXE_lq")), &told] {
            vm.arg("--with").arg(item);
        }
        vm.arg("--disk").arg(&disk).arg(&script).env("TMPDIR", disk.parent().unwrap());
        let mut vm = Running::start(vm.stdout(Stdio::piped()).process_group(0));
        let lines = BufReader::new(vm.stdout.take().unwrap()).lines().map_while(Result::ok);
        let mut cues = lines.filter_map(|line| {
            let cue = line.split_once(CUE).map(|(_, cue)| cue.trim().to_owned());
            cue.or_else(|| (println!("{line}"), None).1)
        });
        let count = cues.next().expect("the guest has failed");
        println!("boot {boots} finds {count} transactions");
        let wanted = if boots == cuts { 0 } else { rng.usize(20..400) };
        let before = promises.len();
        promises.extend(
            cues.by_ref().take(wanted).map(|cue| serde_json::from_str::<Promise>(&cue).unwrap()),
        );
        assert_eq!(promises.len(), before + wanted, "the guest has failed");
        // SAFETY: takes only integers, and the group is our own child's.
        unsafe { libc::kill(-(vm.id() as i32), libc::SIGKILL) };
        // What it had said by then counts too, but for a last line that is cut short.
        promises.extend(cues.filter_map(|cue| serde_json::from_str::<Promise>(&cue).ok()));
    }
}
