//! The saved code that a device has been given, and which of it serves a call.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use nestrel_dsl::ir::{Level, StmtKind, walk};
use nestrel_dsl::{Error, ErrorKind, Executable, Image, Layout, Processor, Result};

use super::packed::Packed;
use super::precompiled::Entries;
use super::{Digest, unseal};
use crate::context::{Context, Kind};
use crate::host::Loaded;
use crate::{Device, lock};

/// The variants of one kernel. Each is loaded at its first call.
pub struct Installed(Vec<(Executable, Mutex<Attempt>)>);

/// What came of loading a variant, if that has been tried.
type Attempt = Option<Result<Arc<Loaded>>>;

/// What the saved code has for a call.
pub enum Saved {
    Code(Arc<Loaded>),
    /// It has a kernel of that name, which cannot serve for this reason.
    PassedOver(String),
    Nothing,
}

/// How well code for a processor suits a device, if it runs there: best is its own architecture,
/// and then the newest whose shared memory it has.
fn suitability(code: &Processor, device: &Kind) -> Option<(bool, bool, u32)> {
    match (code, device) {
        (Processor::Cpu { .. }, Kind::Cpu) => Some((true, true, 0)),
        (Processor::Gpu(code), Kind::Cuda(_, gpu)) if code.arch <= gpu.arch => {
            let fits = code.shared_bytes_per_block <= gpu.shared_bytes_per_block;
            Some((code.arch == gpu.arch, fits, code.arch))
        }
        _ => None,
    }
}

pub(super) fn install(context: &Context, file: &[u8]) -> Result<()> {
    let Packed::<Entries>(mut entries) = unseal(file)?;
    // A variant for Hopper alone is followed by one that later cards can run.
    let is_hopper = context.target.gpu().is_some_and(|gpu| gpu.arch == 90);
    for (_, variants) in &mut entries {
        variants.retain(|variant| is_hopper || !variant.images.iter().any(Image::needs_hopper));
    }
    entries.retain(|(_, variants)| !variants.is_empty());
    for variant in entries.iter().flat_map(|(_, variants)| variants) {
        let malformed = |error| Error::new(ErrorKind::Compile, format!("is malformed: {error}"));
        variant.program.verify(Level::Scheduled).map_err(malformed)?;
    }
    let rank = |variants: &[Executable]| suitability(variants[0].target.processor(), &context.kind);
    for (digest, variants) in &entries {
        let same = entries.iter().filter(|(other, _)| other == digest);
        if same.clone().all(|(_, variants)| rank(variants).is_none()) {
            let targets: Vec<_> =
                same.map(|(_, variants)| variants[0].target.to_string()).collect();
            let (kernel, targets) = (&variants[0].program.signature.name, targets.join(", "));
            let mend = match context.kind {
                Kind::Simulator => "the simulator takes no compiled code".into(),
                _ => format!("compile it for {}", context.target),
            };
            let message = format!("has `{kernel}` for {targets}, not for {}; {mend}", context.name);
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
    }
    // Each kernel's best entry comes last, and so replaces the others.
    entries.sort_by_key(|(_, variants)| rank(variants));
    lock(&context.installed).extend(entries.into_iter().map(|(digest, variants)| {
        let variants = variants.into_iter().map(|variant| (variant, Mutex::default()));
        (digest, Arc::new(Installed(variants.collect())))
    }));
    context.generation.fetch_add(1, Ordering::Release);
    Ok(())
}

/// The most shared memory that a launch of `variant` takes, as far as the call's integers tell.
pub fn shared_bytes(variant: &Executable, integers: &[i128]) -> i128 {
    let value = |var| {
        let position = variant.program.signature.integers().position(|(_, known)| known == var);
        position.map_or(0, |position| integers[position])
    };
    let mut most = 0;
    walk(&variant.program.body, &mut |stmt| {
        if let StmtKind::Launch(launch) = &stmt.kind {
            most = launch.shared_bytes.eval(&value).max(most);
        }
    });
    most
}

impl Installed {
    /// The first variant that admits the call, fits the card, and is taken by its driver.
    pub(super) fn find(
        &self,
        room: Option<u32>,
        (integers, layouts): (&[i128], &[Layout]),
        load: impl Fn(&Executable) -> Result<Arc<Loaded>>,
    ) -> Result<Saved> {
        let mut why = "the loaded code does not serve these sizes".to_owned();
        for (variant, loaded) in
            self.0.iter().filter(|it| it.0.assumptions.admit(integers, layouts))
        {
            let needed = shared_bytes(variant, integers);
            if let Some(room) = room.filter(|&room| needed > room.into()) {
                why = format!(
                    "the loaded code for {} needs {needed} bytes of shared memory, and this card \
                     has {room}; compile it for this card",
                    variant.target
                );
                continue;
            }
            let mut loaded = lock(loaded);
            match loaded.get_or_insert_with(|| load(variant)).clone() {
                Ok(code) => return Ok(Saved::Code(code)),
                Err(error) if error.kind() == ErrorKind::Compile => why = error.to_string(),
                Err(error) => {
                    *loaded = None;
                    return Err(error);
                }
            }
        }
        Ok(Saved::PassedOver(why))
    }
}

/// Looks for the kernel called `name` under each of its `keys`.
pub fn find_saved(
    device: &Device,
    name: &str,
    keys: impl FnOnce() -> [Digest; 2],
    call: (&[i128], &[Layout]),
    load: impl Fn(&Executable) -> Result<Arc<Loaded>>,
) -> Result<Saved> {
    let all = &device.stream.context.installed;
    if !lock(all).values().any(|installed| *installed.0[0].0.program.signature.name == *name) {
        return Ok(Saved::Nothing);
    }
    match keys().iter().find_map(|key| lock(all).get(key).cloned()) {
        Some(installed) => {
            installed.find(device.target().gpu().map(|gpu| gpu.shared_bytes_per_block), call, load)
        }
        None => Ok(Saved::PassedOver(
            "the loaded code is of another version of this kernel; compile it again".into(),
        )),
    }
}
