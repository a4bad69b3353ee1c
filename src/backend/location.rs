//! From a location, as every language and `lq` take it, to a backend.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::remote::{Endpoint, Remote};
use super::{Backend, Create, Local};
use crate::error::{Error, Result};
use crate::storage::Host;

pub fn connect(
    location: Option<&Path>,
    sync: bool,
    create: Create,
    host: Arc<dyn Host>,
) -> Result<Box<dyn Backend>> {
    let location = or_default(location)?;
    // What does not parse may be another program's address, with a password, so it is not repeated.
    let endpoint = Endpoint::parse(location.as_os_str())
        .map_err(|error| error.during("cannot open the store"))?;
    let open = || -> Result<Box<dyn Backend>> {
        Ok(match endpoint {
            Some(endpoint) => Box::new(Remote::open(&location, endpoint, sync, host)?),
            None if location.as_os_str().is_empty() => {
                return Err(Error::invalid("the location is empty"));
            }
            None => Box::new(Local::open(&location, sync, create, host)?),
        })
    };
    open().map_err(|error| error.during(format_args!("cannot open {location:?}")))
}

/// The directory of a store that is not remote.
#[cfg(feature = "cli")]
pub fn local_directory(location: Option<&Path>) -> Result<Option<PathBuf>> {
    let location = or_default(location)?;
    Ok(Endpoint::parse(location.as_os_str())?.is_none().then_some(location))
}

fn or_default(location: Option<&Path>) -> Result<PathBuf> {
    if let Some(location) = location {
        return Ok(location.into());
    }
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let data_home = || {
        (variable("XDG_DATA_HOME").filter(|path| path.is_absolute()))
            .or_else(|| Some(env::home_dir()?.join(".local/share")))
    };
    (variable("LQ_STORE").or_else(|| Some(data_home()?.join("libqueue"))))
        .ok_or_else(|| Error::invalid("no store was named, and there is no home; set LQ_STORE"))
}
