//! An error may repeat a misplaced argument, and that may be an address with a password.

use std::ffi::OsString;

/// `text`, without the passwords of any addresses among a command's `arguments`.
pub fn hide_passwords(text: &str, arguments: impl IntoIterator<Item = OsString>) -> String {
    let mut text = text.to_owned();
    for argument in arguments {
        for (secret, stand_in) in secrets_in(&argument.to_string_lossy()) {
            let quoted = format!("{secret:?}");
            text = text.replace(secret, stand_in).replace(&quoted[1..quoted.len() - 1], stand_in);
        }
    }
    text
}

/// The address may not parse, so each reaches as far as a password could.
fn secrets_in(word: &str) -> impl Iterator<Item = (&str, &str)> {
    let login = word.find("//").and_then(|start| word.get(start..=word.rfind('@')?));
    let login = login.filter(|it| it.contains(':')).map(|it| (it, "//[hidden]@"));
    let parameter = word.find("password=").map(|start| (&word[start..], "password=[hidden]"));
    // The parameter first, since an `@` in it would pass for the end of a login.
    parameter.into_iter().chain(login)
}
