//! The host that runs in this process.

use std::sync::Arc;

use snp_host::{KvmUnavailable, LocalHost, SnpHost, SnpUnavailable, Stats};
use snp_mailbox::{Host, Platform};
use snp_verify::files::LocalVceks;
use soft_sp::SoftSp;

use crate::embedding::Embedding;
use crate::{Choice, Error, Program, Settings};

pub(crate) fn embed(
    settings: &Settings,
    program: Program<'_>,
) -> Result<(Arc<dyn Host>, Embedding), Error> {
    let mut notes = Embedding::default();
    let host = match settings.host {
        Choice::Simulated => simulated(program)?,
        _ => best(settings, program, &mut notes)?,
    };
    Ok((host, notes))
}

/// Steps down only from what the machine lacks, and never because of a failure.
fn best(
    settings: &Settings,
    program: Program<'_>,
    notes: &mut Embedding,
) -> Result<Arc<dyn Host>, Error> {
    let required = settings.required.unwrap_or(Platform::Simulated);
    let no_snp = match SnpHost::new() {
        Ok(host) => {
            notes.vceks = Some(Arc::new(LocalVceks::default()));
            return Ok(gauged(host, SnpHost::stats, notes));
        }
        Err(why) if !why.allows_fallback() => return Err(Error::Embedding(why.into())),
        Err(why) => why,
    };
    let too_weak = |found, no_kvm: Option<KvmUnavailable>| Error::TooWeak {
        required,
        found,
        why: (no_kvm.filter(|_| required == Platform::Kvm))
            .map_or_else(|| no_snp.to_string(), |why| why.to_string()),
    };
    notes.why_no_snp = (no_snp != SnpUnavailable::Absent).then(|| no_snp.to_string());
    match with_software_sp(program).kvm() {
        Ok(_) if required > Platform::Kvm => Err(too_weak(Platform::Kvm, None)),
        Ok(host) => Ok(gauged(host, LocalHost::stats, notes)),
        // Guests that are a library lie in the very memory that is under attack.
        Err(KvmUnavailable::InsideSnpGuest) => match required {
            Platform::Simulated if settings.is_witnessed => {
                // Neither is to be had in here, whatever the user does.
                notes.why_no_snp = None;
                notes.why_no_kvm = Some(Error::InsideGuest.to_string());
                simulated(program)
            }
            Platform::Simulated => Err(Error::InsideGuest),
            _ => Err(Error::TooWeak {
                required,
                found: Platform::Simulated,
                why: KvmUnavailable::InsideSnpGuest.to_string(),
            }),
        },
        Err(why) if !why.allows_simulation() => Err(Error::Embedding(why.into())),
        Err(why) if required > Platform::Simulated => Err(too_weak(Platform::Simulated, Some(why))),
        Err(why) => {
            notes.why_no_kvm = Some(why.to_string());
            simulated(program)
        }
    }
}

fn simulated(program: Program<'_>) -> Result<Arc<dyn Host>, Error> {
    let others = program.other_images.iter().copied();
    let host = (with_software_sp(program).simulated(program.image, program.payload))
        .and_then(|host| host.also_simulating(others, program.payload));
    Ok(Arc::new(host.map_err(|why| Error::Embedding(why.into()))?))
}

fn with_software_sp(program: Program<'_>) -> snp_host::Builder {
    match program.sp_seed {
        Some(seed) => LocalHost::builder().sp(SoftSp::builder().seed(*seed).build()),
        None => LocalHost::builder(),
    }
}

fn gauged<H: Host + 'static>(
    host: H,
    stats: fn(&H) -> Stats,
    notes: &mut Embedding,
) -> Arc<dyn Host> {
    let host = Arc::new(host);
    let weak = Arc::downgrade(&host);
    notes.pool_depth = Some(Arc::new(move || Some(stats(&*weak.upgrade()?).pool_depth)));
    host
}
