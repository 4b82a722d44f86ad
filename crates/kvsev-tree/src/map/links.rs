//! How a batch's inserts and removals change the links between slots.

use std::collections::BTreeMap;

use super::error::Fault;
use super::leaves::LeafId;
use super::plan::Plan;

#[derive(Clone, Copy)]
pub(super) struct Link<'a> {
    pub(super) next: u32,
    pub(super) record: Record<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Record<'a> {
    Kept(LeafId),
    Inserted(&'a [u8], &'a [u8]),
    Removed,
}

impl Link<'_> {
    fn is_removed(&self) -> bool {
        matches!(self.record, Record::Removed)
    }
}

/// The slots that are inserted or removed, and those before them, with their new links.
pub(super) fn relink<'a>(plan: &Plan<'a>) -> Result<BTreeMap<u32, Link<'a>>, Fault> {
    let old = &plan.leaves;
    let old_link = |id, record| {
        let next = old.get(id).next;
        (old.slot(id), Link { next, record })
    };
    let kept = |id| old_link(id, Record::Kept(id));
    let runs = || plan.inserts.chunk_by(|a, b| a.gap.before == b.gap.before);

    let inserted = runs().flat_map(|run| {
        let last_next = old.get(run[0].gap.before).next;
        let nexts = run[1..].iter().map(|insert| insert.slot).chain([last_next]);
        run.iter().zip(nexts).map(|(insert, next)| {
            let record = Record::Inserted(insert.key, insert.value);
            (insert.slot, Link { next, record })
        })
    });
    let previous = plan.removals.iter().map(|removal| kept(removal.previous));
    let befores = runs().map(|run| kept(run[0].gap.before));
    let mut links: BTreeMap<_, _> = inserted.chain(previous).chain(befores).collect();
    for removal in &plan.removals {
        links.extend([old_link(removal.leaf, Record::Removed)]);
    }
    for run in runs() {
        let before = links.entry(old.slot(run[0].gap.before));
        before.and_modify(|link| link.next = run[0].slot);
    }
    if !plan.removals.is_empty() {
        bypass_removed(&mut links, plan.removals.len())?;
    }
    Ok(links)
}

/// Each survivor steps over the removed slots after it, and none is stepped over twice.
fn bypass_removed(links: &mut BTreeMap<u32, Link<'_>>, mut steps_left: usize) -> Result<(), Fault> {
    let mut nexts = Vec::with_capacity(links.len());
    for link in links.values().filter(|link| !link.is_removed()) {
        let mut next = link.next;
        while let Some(removed) = links.get(&next).filter(|link| link.is_removed()) {
            steps_left = steps_left.checked_sub(1).ok_or(Fault::Link)?;
            next = removed.next;
        }
        nexts.push(next);
    }
    let survivors = links.values_mut().filter(|link| !link.is_removed());
    survivors
        .zip(nexts)
        .for_each(|(link, next)| link.next = next);
    Ok(())
}
