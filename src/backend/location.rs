//! From a location, as every language and `lq` take it, to a backend.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "postgres")]
use super::postgres::open as open_postgres;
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
    let location = resolve(location)?;
    if is_postgres(&location) {
        return open_postgres(&location, sync, create, host);
    }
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

/// Where a store's data is, for the commands that work on all of it.
#[cfg(feature = "cli")]
pub enum Whereabouts {
    Directory(PathBuf),
    /// In a directory, behind `lq serve`.
    Served,
    /// In a database, which can `export` and `import` it.
    Database,
}

#[cfg(feature = "cli")]
pub fn whereabouts(location: Option<&Path>) -> Result<Whereabouts> {
    let location = resolve(location)?;
    if is_postgres(&location) {
        return Ok(Whereabouts::Database);
    }
    Ok(Endpoint::parse(location.as_os_str())?
        .map_or(Whereabouts::Directory(location), |_| Whereabouts::Served))
}

/// Lest an address become the name of a directory, and the backup be thought to be elsewhere.
pub fn check_backup_destination(destination: &Path) -> Result<()> {
    let is_served = !matches!(Endpoint::parse(destination.as_os_str()), Ok(None));
    if is_served || is_postgres(destination) || is_a_connection_string(destination) {
        return Err(Error::invalid(
            "a backup goes to a directory, not to an address; \
             `lq export` and `lq import` copy a store into PostgreSQL",
        ));
    }
    Ok(())
}

/// With one slash too, as a path's type leaves it, lest that become a directory with a password in its name.
fn is_postgres(location: &Path) -> bool {
    let text = location.to_string_lossy();
    let scheme = text
        .trim_start_matches('\u{feff}')
        .trim_start()
        .split_once(":/")
        .map(|it| it.0.to_ascii_lowercase());
    scheme.is_some_and(|it| matches!(it.split('+').next(), Some("postgres" | "postgresql")))
}

/// libpq's other form, or JDBC's, or an address that lacks its colon.
fn is_a_connection_string(location: &Path) -> bool {
    let text = location.to_string_lossy();
    let keys = text.split([' ', ';']).filter_map(|pair| Some(pair.split_once('=')?.0));
    ["jdbc:", "postgres//", "postgresql//"].iter().any(|start| text.starts_with(start))
        || keys.map(str::to_ascii_lowercase).any(|key| key == "dbname" || key == "password")
}

#[cfg(not(feature = "postgres"))]
fn open_postgres(_: &Path, _: bool, _: Create, _: Arc<dyn Host>) -> Result<Box<dyn Backend>> {
    Err(Error::invalid(
        "this libqueue was built without PostgreSQL; build it with the feature `postgres`",
    ))
}

fn resolve(location: Option<&Path>) -> Result<PathBuf> {
    let location = or_default(location)?;
    if is_a_connection_string(&location) && !location.exists() {
        return Err(Error::invalid(
            "cannot open the store: write its address as postgres://USER@HOST/DATABASE",
        ));
    }
    Ok(location)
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
