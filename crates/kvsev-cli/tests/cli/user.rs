//! Runs the command in a folder of its own, with or without root's rights.

use std::fs::{self, Permissions};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// A folder that anyone can enter, in which the command runs.
pub(crate) struct User(TempDir);

pub(crate) struct Run {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl User {
    pub(crate) fn new() -> Self {
        let home = tempfile::tempdir_in("/tmp").unwrap();
        let user = Self(home);
        fs::create_dir(user.path("")).unwrap();
        for folder in [user.0.path(), &user.path("")] {
            fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
        }
        user
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join("work").join(name)
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// The command, with the rights of whoever runs the tests.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        self.command_at(crate::PROGRAM.into(), args)
    }

    pub(crate) fn run(&self, args: &[&str]) -> Run {
        self.command(args).output().unwrap().into()
    }

    pub(crate) fn run_unprivileged(&self, args: &[&str]) -> Run {
        if !rustix::process::geteuid().is_root() {
            return self.run(args);
        }
        // The build may lie in root's home. `install` copies it, as a descriptor of ours that is
        // open for writing could leak into another test's child and make the copy busy.
        let copy = self.0.path().join("kvsev");
        let mut install = Command::new("install");
        let copied = install.arg(crate::PROGRAM).arg(&copy).status();
        assert!(copied.unwrap().success());
        let mut command = self.command_at(copy, args);
        command.uid(NOBODY).gid(NOBODY).output().unwrap().into()
    }

    pub(crate) fn command_at(&self, program: PathBuf, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path(""));
        command.env_clear().env("HOME", self.0.path());
        const CHOICE: &str = "KVSEV_DANGER_PLATFORM";
        command.envs(std::env::var_os(CHOICE).map(|platform| (CHOICE, platform)));
        command
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Run {
    /// It succeeded, with all of `phrases` on standard output and nothing on standard error.
    #[track_caller]
    pub(crate) fn says(&self, phrases: &[&str]) {
        let Self { stdout, stderr, .. } = self;
        assert_eq!((self.status, &**stderr), (Some(0), ""), "{stdout}");
        for phrase in phrases {
            assert!(stdout.contains(phrase), "no {phrase:?} in:\n{stdout}");
        }
    }
}
