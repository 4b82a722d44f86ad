//! `kvsev init`: makes a durable store.

use std::process::ExitCode;

use crate::serve::{Account, TierArgs};
use crate::stdout::print;
use crate::store::{StoreArgs, ownership};

const EXISTS: &str =
    "the store exists, with the head above; mend this, and go on with `kvsev serve`";

/// Make a new, empty store in a directory or a bucket, and print its first head
///
/// It refuses if that holds a store, or if the daemon or the witness knows one of this key.
/// With neither of those, give the head to the first `kvsev serve` as --expect-head.
///
/// Give it the same --host, --witness and -o ext_path as the server.
#[derive(clap::Args)]
#[command(mut_group("place", |group| group.required(true)))]
#[command(mut_arg("owner_key", |arg| arg.help("Its key, from `kvsev keygen`")))]
#[command(mut_group("key_source", |group| group.required(true)))]
#[command(mut_arg("expect_head", |arg| arg.hide(true)))]
#[command(mut_arg("danger_skip_rollback_check", |arg| arg.hide(true)))]
#[command(mut_arg("danger_change_anchor", |arg| arg.hide(true)))]
pub(crate) struct Args {
    /// Give the store's files to this user, if run as root
    #[arg(short, long)]
    user: Option<String>,

    #[command(flatten)]
    tier: TierArgs,

    #[command(flatten)]
    store: StoreArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (builder, tier) = (args.store.builder()?, args.tier.file()?);
    let account = args.user.as_deref().map(Account::named).transpose()?;
    let user = account.as_ref().and_then(Account::user);
    let directory = args.store.place.data_dir.as_deref();
    if directory.is_none() {
        account.iter().try_for_each(Account::assume)?;
    }
    let (mut new_tier, mut first_head) = (None, None);
    let created = ownership::open_for(directory, user, || {
        // A daemon or a witness remembers a store, so that is made last.
        new_tier = tier.as_ref().map(|it| it.begin(&builder)).transpose()?;
        let store = builder.create().map_err(|e| args.store.explain(e))?;
        first_head = store.head().ok();
        Ok(store)
    });
    let finished = created.and_then(|store| {
        new_tier.map(|it| it.give_to(&store)).transpose()?;
        let head = store.close()?;
        ownership::hand_back(directory, tier.as_ref()).map(|()| head)
    });
    let (head, outcome) = match finished {
        Ok(head) => (head, Ok(ExitCode::SUCCESS)),
        Err(error) => match first_head {
            Some(head) => (head, Err(error.context(EXISTS))),
            None => return Err(error),
        },
    };
    print(&format!("{head}\n"))?;
    outcome
}
