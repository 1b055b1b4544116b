//! `nestrel-setup FILE NAME=VALUE...` makes these the variables that set-up has put in the `[env]` of a
//! Cargo configuration. With none it takes them all out. All else in the file stays as it is.

#![forbid(unsafe_code)]

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use toml_edit::{DocumentMut, Item, Table, Value};

/// Follows each line that is ours.
const MARK: &str = " # from Nestrel's set-up";

/// The new text, and a line for each thing that the user should know.
fn edit(text: &str, wanted: &[(&str, &str)]) -> Result<(String, Vec<String>)> {
    let (mut document, mut said) = (text.parse::<DocumentMut>()?, Vec::new());
    if !document.contains_key("env") && !wanted.is_empty() {
        let mut table = Table::new();
        table.decor_mut().set_suffix(MARK);
        // Comments at the end of the file stay above the new table.
        let end = document.trailing().as_str().unwrap_or_default().to_owned();
        table.decor_mut().set_prefix(end);
        document.set_trailing("");
        document.insert("env", table.into());
    }
    let Some(table) = document.get_mut("env") else { return Ok((text.into(), said)) };
    let Some(table) = table.as_table_mut() else {
        let is_set = |name| table.get(name).is_some();
        match wanted.iter().find(|it| !is_set(it.0)) {
            Some((name, value)) => {
                bail!("`env` is not written as a table; add {name} = {value:?} to it")
            }
            None => return Ok((text.into(), said)),
        }
    };
    if table.is_implicit() && !table.is_dotted() {
        table.decor_mut().set_suffix(MARK);
    }
    let is_marked =
        |decor: &toml_edit::Decor| decor.suffix().and_then(|it| it.as_str()) == Some(MARK);
    table.retain(|name, item| {
        let is_stale = item.as_value().is_some_and(|it| is_marked(it.decor()))
            && !wanted.contains(&(name, item.as_str().unwrap_or_default()));
        said.extend(is_stale.then(|| format!("removed {name}")));
        !is_stale
    });
    for &(name, value) in wanted {
        match table.get(name) {
            Some(own)
                if own.as_str().or(own.get("value").and_then(Item::as_str)) == Some(value) => {}
            Some(own) => said.push(format!(
                "kept your {name} = {}, where set-up has {value:?}",
                own.to_string().trim()
            )),
            None => {
                table.insert(name, Value::from(value).decorated(" ", MARK).into());
                said.push(format!("added {name} = {value:?}"));
            }
        }
    }
    if is_marked(table.decor()) {
        table.set_implicit(true);
    }
    if table.is_empty() && is_marked(table.decor()) {
        let above =
            table.decor().prefix().and_then(|it| it.as_str()).unwrap_or_default().to_owned();
        let end = above + document.trailing().as_str().unwrap_or_default();
        document.remove("env");
        document.set_trailing(end);
    }
    let is_changed = said.iter().any(|it| !it.starts_with("kept"));
    let mut new = if is_changed { document.to_string() } else { return Ok((text.into(), said)) };
    if text.contains("\r\n") {
        new = new.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    Ok((new, said))
}

/// Replaces the file whole or not at all, also behind a link.
fn update(path: &Path, wanted: &[(&str, &str)]) -> Result<Vec<String>> {
    let (path, old) = match fs::read_to_string(path) {
        Ok(text) => (path.canonicalize()?, text),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            (std::path::absolute(path)?, String::new())
        }
        Err(error) => return Err(error.into()),
    };
    let (new, said) = edit(&old, wanted)?;
    if new != old {
        let folder = path.parent().context("it is no file")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(new.as_bytes())?;
        if let Ok(before) = path.metadata() {
            draft.as_file().set_permissions(before.permissions())?;
        }
        draft.persist(&path)?;
    }
    Ok(said)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let Some((file, settings)) = arguments.split_first() else {
        bail!("usage: nestrel-setup FILE NAME=VALUE...")
    };
    let wanted: Option<Vec<_>> = settings.iter().map(|it| it.split_once('=')).collect();
    let said = update(file.as_ref(), &wanted.context("a setting is NAME=VALUE")?)
        .with_context(|| format!("{file} is unchanged"))?;
    said.iter().for_each(|line| eprintln!("setup: {file}: {line}"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const WANTED: &[(&str, &str)] = &[("A", "/opt/a \"b\""), ("B", "/opt/b")];

    #[test]
    fn it_can_be_repeated_and_undone() -> Result<()> {
        for before in [
            "",
            "# mine\n[build]\njobs = 2 # few\n\n# the end\n",
            "[env]\nC = 'c'\n\n[net]\noffline = true\n",
            "[env]\n\n[net]\r\noffline = true\r\n"
                .replace("\r\n", "\n")
                .replace('\n', "\r\n")
                .as_str(),
            "env.C = { value = \"c\", force = true }\n[alias]\nb = \"build\"\n",
            "[env.C]\nvalue = \"c\"\n",
        ] {
            let (after, said) = edit(before, WANTED)?;
            let document: DocumentMut = after.parse()?;
            assert!(
                WANTED.iter().all(|it| document["env"][it.0].as_str() == Some(it.1))
                    && said.len() == 2,
                "{after}"
            );
            assert_eq!(edit(&after, WANTED)?, (after.clone(), Vec::new()));
            assert_eq!(edit(&after, &[])?.0, before);
        }
        Ok(())
    }

    #[test]
    fn it_changes_only_its_own_values() -> Result<()> {
        let (after, said) = edit("[env]\nA = \"mine\"\n", WANTED)?;
        assert!(said[0].starts_with("kept your A = \"mine\""), "{said:?}");
        assert_eq!(
            edit(&after, &[("B", "new")])?.0,
            format!("[env]\nA = \"mine\"\nB = \"new\"{MARK}\n")
        );
        assert!(edit("env = { C = \"c\" }", WANTED).is_err());
        Ok(())
    }

    #[test]
    fn a_link_stays_a_link_and_a_damaged_file_stays_whole() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let [real, link] = ["real", "link"].map(|name| folder.path().join(name));
        fs::write(&real, "[build")?;
        std::os::unix::fs::symlink(&real, &link)?;
        assert!(update(&link, WANTED).is_err() && fs::read(&real)? == b"[build");
        fs::write(&real, "\u{feff}[build]")?;
        update(&link, WANTED)?;
        assert!(link.is_symlink() && fs::read_to_string(real)?.contains("/opt/b"));
        Ok(())
    }
}
