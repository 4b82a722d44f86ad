//! Launches a guest of two pages, and saves its report over a nonce, to try a verifier on.
//!
//! It writes `report.bin`, `vcek.der`, `ask.der` and `root.der` into the current folder, and prints
//! the guest's measurement. No hardware vouches for any of it.

use std::error::Error;
use std::fs::File;
use std::io::Write;

use snp_abi::launch::PageType;
use snp_abi::message::{MessageType, ReportRequest, ReportResponse, open, seal};
use snp_abi::policy::GuestPolicy;
use snp_abi::secrets::SecretsPage;
use soft_sp::SoftSp;
use zerocopy::{FromBytes, IntoBytes};

fn main() -> Result<(), Box<dyn Error>> {
    let nonce = std::env::args().nth(1).ok_or("usage: evidence NONCE")?;
    let report_data = snp_verify::files::report_data(&nonce)?;

    let sp = SoftSp::new();
    let mut guest = sp.start_guest(GuestPolicy::MUST_BE_ONE | GuestPolicy::SMT)?;
    let (mut code, mut secrets) = ([0x90; 4096], [0; 4096]);
    guest.launch_update(PageType::Normal, 0x1000, &mut code)?;
    guest.launch_update(PageType::Secrets, 0x2000, &mut secrets)?;
    guest.launch_finish([0; 32])?;

    let secrets: &SecretsPage = zerocopy::transmute_ref!(&secrets);
    let key = &secrets.vmpck[0];
    let (mut request, mut response) = ([0; 4096], [0; 4096]);
    let (kind, asked) = (MessageType::ReportRequest, ReportRequest::new(report_data));
    seal(key, 0, 1, kind, asked.as_bytes(), &mut request)?;
    guest.guest_request(&request, &mut response)?;
    let answer = open(key, 0, 2, MessageType::ReportResponse, &mut response)?;
    let answer = ReportResponse::ref_from_bytes(answer).map_err(|_| "the SP gave no report")?;

    let certificates = sp.certificates().iter().map(Vec::as_slice);
    let files = [answer.report.as_bytes()].into_iter().chain(certificates);
    for (name, bytes) in ["report.bin", "vcek.der", "ask.der", "root.der"]
        .iter()
        .zip(files)
    {
        let mut file = File::create_new(name).map_err(|error| format!("{name}: {error}"))?;
        file.write_all(bytes)?;
    }
    println!("{}", hex::encode(answer.report.measurement));
    Ok(())
}
