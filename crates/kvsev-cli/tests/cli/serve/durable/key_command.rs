//! `--owner-key-command`, with programs that behave and programs that do not.

use std::fs;
use std::process::Command;
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};

use super::{Site, ends, holds, stop, store};
use crate::serve::support::Running;
use crate::user::Run;

const INIT: &str = "init --data-dir data";
const SERVE: &str = "serve -p -1 --syslog syslog --data-dir data";
const COUNTED: &str = "sh -c 'echo >>runs; cat key'";

impl Site {
    fn keyed(&self, line: &str, key_command: &str) -> Command {
        let mut command = self.command(line);
        command.args(["--owner-key-command", key_command]);
        command
    }

    pub(super) fn run_keyed(&self, line: &str, key_command: &str) -> Run {
        self.keyed(line, key_command).output().unwrap().into()
    }

    pub(super) fn serve_keyed(&self, more: &str, key_command: &str) -> Running {
        let mut server = Running::spawn(&mut self.keyed(&format!("{SERVE} {more}"), key_command));
        let endpoint = server.await_log("listening on ");
        server.port = endpoint.rsplit(':').next().unwrap().parse().unwrap();
        server
    }

    pub(super) fn key_digits(&self) -> String {
        let file = fs::read_to_string(self.path("key")).unwrap();
        file.split_whitespace().last().unwrap().into()
    }

    /// How often [`COUNTED`] has run since the last call.
    fn runs(&self) -> usize {
        let runs = fs::read(self.path("runs")).unwrap_or_default();
        fs::write(self.path("runs"), "").unwrap();
        runs.len()
    }
}

#[test]
fn each_command_runs_the_program_once() {
    let site = Site::new();
    let succeeds = |line: &str| {
        let run = site.run_keyed(line, COUNTED);
        assert_eq!((run.status, site.runs()), (Some(0), 1), "{}", run.stderr);
        run.stdout
    };
    let head = succeeds(INIT);
    let server = site.serve_keyed(&format!("--expect-head {head}"), COUNTED);
    assert_eq!(site.runs(), 1);
    store(&server, "kept");
    succeeds("scrub --data-dir data");
    site.run("keygen other").says(&[]);
    let stranger = site.run_keyed("scrub --data-dir data", "cat other");
    ends(stranger, 2, "another owner key");
    let head = stop(server);

    succeeds("head --data-dir data");
    for task in ["scrub", "repair", "backup saved"] {
        succeeds(&format!("{task} --data-dir data {head}"));
    }
    fs::remove_dir_all(site.path("data")).unwrap();
    succeeds("restore saved --data-dir data");
    assert!(holds(&site.serve(&head), "kept"));
}

#[test]
fn a_server_that_detaches_runs_it_once_too() {
    let site = Site::new();
    let line = format!("{SERVE} -d -P pid {}", site.init(""));
    let started = site.run_keyed(&line, COUNTED);
    let pid = fs::read_to_string(site.path("pid")).expect(&started.stderr);
    let pid = Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    assert_eq!(site.runs(), 1);
    ends(site.run_keyed(&line, "false"), 2, "exit status: 1");
}

#[test]
fn a_key_has_one_source() {
    let site = Site::new();
    let waiting = format!("serve -p -1 --await-owner {}", "0".repeat(64));
    for line in ["init --data-dir data --owner-key key", &waiting] {
        ends(site.run_keyed(line, COUNTED), 2, "cannot be used with");
    }
    for line in [INIT, "restore saved --data-dir data", "provision"] {
        ends(site.run(line), 2, "|--owner-key-command <COMMAND>>");
    }
    assert_eq!(site.runs(), 0);
}

#[test]
fn a_failure_makes_no_store_and_never_shows_the_key() {
    let site = Site::new();
    let digits = site.key_digits();
    fs::write(site.path("json"), format!(r#"{{"key":"{digits}"}}"#)).unwrap();
    fs::write(site.path("bare"), &digits).unwrap();
    for (program, reason) in [
        ("", "names no program"),
        ("cat 'key", "open quote"),
        ("./absent", "cannot be run"),
        ("true", "it printed 0 bytes"),
        ("cat json", "is no owner key"),
        ("cat bare", "is no owner key"),
        ("cat key key", "more than one"),
        ("sh -c 'cat key; exit 3'", "exit status: 3"),
        ("sh -c 'cat key; kill -9 $$'", "SIGKILL"),
        (
            "sh -xc 'echo $(cat key); false'",
            "--danger-owner-key-stderr",
        ),
        ("sh -c 'cat key; yes'", "more than 4096 bytes"),
    ] {
        let run = site.run_keyed(INIT, program);
        assert!(!run.stderr.contains(&digits[..16]), "{}", run.stderr);
        assert!(run.stdout.is_empty() && !site.path("data").exists());
        ends(run, 2, reason);
    }
    let line = format!("{INIT} --danger-owner-key-stderr");
    ends(site.run_keyed(&line, "cat absent"), 2, "cat: absent");
}

#[test]
fn words_are_quoted_as_in_a_shell_and_nothing_is_expanded() {
    let site = Site::new();
    fs::write(site.path("script"), r#"printf '%s\n' "$@" >words; cat key"#).unwrap();
    let program = r#"sh script 'a b' "c 'd" e\ f $HOME ~ * $(id) `id` ; | && >made"#;
    site.run_keyed(INIT, program).says(&[]);
    assert_eq!(
        fs::read_to_string(site.path("words")).unwrap(),
        "a b\nc 'd\ne f\n$HOME\n~\n*\n$(id)\n`id`\n;\n|\n&&\n>made\n"
    );
}

#[test]
fn the_program_gets_no_input_and_leaves_no_core_file() {
    let site = Site::new();
    let key = fs::File::open(site.path("key")).unwrap();
    let fed = site.keyed(INIT, "cat").stdin(key).output().unwrap();
    ends(fed.into(), 2, "it printed 0 bytes");
    let program = "sh -c 'ulimit -c >limit; cat key'";
    site.serve_keyed(&format!("-r {}", site.init("")), program);
    assert_eq!(fs::read_to_string(site.path("limit")).unwrap(), "0\n");
}

#[test]
fn the_deadline_ends_the_program_and_all_that_it_started() {
    for script in [
        "sleep 100 & wait",
        "cat key; sleep 100 &",
        "cat key; exec >&-; sleep 100 & wait",
    ] {
        let (site, began) = (Site::new(), Instant::now());
        // Its stderr is shared with `sleep`, and so is read to its end only once that has gone.
        let line = format!("{INIT} --owner-key-timeout 1 --danger-owner-key-stderr");
        let run = site.run_keyed(&line, &format!("sh -c '{script}'"));
        ends(run, 2, "still at work after 1s");
        assert!((1..50).contains(&began.elapsed().as_secs()), "{script}");
    }
}
