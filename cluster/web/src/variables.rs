//! The list of variables, and the form for one.

use std::sync::Arc;

use askama::Template;
use drover_model::job::Labels;
use drover_model::{Index, Secret, Variable, VariableKey};
use drover_rpc::Permission;
use drover_rpc::calls::{self, OpenVariable, VariableAction, VariableItems};
use http::StatusCode;

use super::form::Form;
use super::pager::{Pager, Search};
use super::{links, page, words};
use crate::host::{Api, Refusal};
use crate::router::Verb::{Get, Put};
use crate::router::{Answered, Router};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/variables", list);
    router.on(Get, "/ui/variables/new", |api| async move {
        api.require(Permission::Anyone).await?;
        Editor::default().show(&*api)
    });
    router.on(Get, "/ui/variables/var/*path", |api| async move {
        let (path, namespace) = links::split(api.part("path"));
        let found = api
            .call(calls::GetVariable::new(VariableKey::new(namespace, path)))
            .await?
            .ok_or_else(|| Refusal::not_found("variable"))?;
        let items = found
            .items
            .iter()
            .flatten()
            .map(|(name, value)| (name.clone(), value.expose().to_owned()))
            .collect();
        Editor { key: found.key, index: found.modify_index, items, problem: None }.show(&*api)
    });
    router.on(Put, "/ui/variables", save);
}

#[derive(Template)]
#[template(path = "variables.html")]
struct List {
    search: Search,
    variables: Vec<Arc<OpenVariable>>,
    pager: Pager,
}

async fn list(api: Arc<Api>) -> Answered {
    let listing = Pager::listing(&*api);
    let search = Search::by_namespace_too(&*api).await?;
    let mut variables = api.call(calls::ListVariables::new(listing.namespace)).await?;
    let position =
        |found: &Arc<OpenVariable>| format!("{} {}", found.key.namespace, found.key.path);
    let wanted = search.text.to_lowercase();
    variables.retain(|found| {
        found.key.path.to_lowercase().contains(&wanted) && position(found) >= listing.from
    });
    let pager = Pager::cut(&*api, &mut variables, position);
    page::show(&api.site(), "variables", "Variables", &List { search, variables, pager })
}

#[derive(Default, Template)]
#[template(path = "variable.html")]
struct Editor {
    key: VariableKey,
    /// The variable's modify index when it was read; 0 for a new variable.
    index: Index,
    items: Vec<(String, String)>,
    problem: Option<String>,
}

impl Editor {
    fn is_new(&self) -> bool {
        self.index == Index(0)
    }

    /// The items, and an empty one to fill in.
    fn rows(&self) -> impl Iterator<Item = (&str, &str)> {
        self.items.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain([("", "")])
    }

    fn warning(name: &str) -> String {
        Variable::key_warning(&Labels::from([(name.to_owned(), String::new())]))
            .filter(|_| !name.is_empty())
            .unwrap_or_default()
    }

    fn show(&self, api: &Api) -> Answered {
        page::show(
            &api.site(),
            "variables",
            if self.is_new() { "New variable" } else { &self.key.path },
            self,
        )
    }

    async fn store(&self, api: &Api, is_deletion: bool) -> Result<(), Refusal> {
        let action = if is_deletion {
            VariableAction::Delete
        } else {
            VariableAction::Put(self.checked(api).await?)
        };
        let call = calls::ChangeVariable {
            key: self.key.clone(),
            action,
            expected_index: Some(self.index),
        };
        match (api.call(call).await?.is_conflict, self.is_new()) {
            (false, _) => Ok(()),
            (true, true) => Err(Refusal(
                StatusCode::CONFLICT,
                "There is already a variable at this path.".into(),
            )),
            (true, false) => Err(Refusal(
                StatusCode::CONFLICT,
                "It is locked, or has changed since you opened it. Nothing was saved.".into(),
            )),
        }
    }

    async fn checked(&self, api: &Api) -> Result<VariableItems, Refusal> {
        let stored = match self.is_new() {
            true => None,
            false => api
                .call(calls::GetVariable::new(self.key.clone()))
                .await?
                .and_then(|found| found.items),
        };
        let mut items = VariableItems::new();
        for (name, value) in &self.items {
            // A browser turns every line break into one kind, even in a value that nobody has touched.
            let is_untouched =
                |held: &&Secret| held.expose().replace("\r\n", "\n").replace('\r', "\n") == *value;
            let held = stored.as_ref().and_then(|stored| stored.get(name)).filter(is_untouched);
            if name.is_empty() {
                return Err(Refusal::invalid("A value has no key."));
            } else if items
                .insert(name.clone(), held.cloned().unwrap_or_else(|| Secret::new(value)))
                .is_some()
            {
                return Err(Refusal::invalid(format!("The key {name:?} is there twice.")));
            }
        }
        Ok(items)
    }
}

async fn save(api: Arc<Api>) -> Answered {
    let form = Form::read(&*api).await?;
    let items = form.all("key").zip(form.all("value")).filter(|item| *item != ("", ""));
    let mut editor = Editor {
        key: VariableKey::new(form.text("namespace").trim(), form.text("path").trim()),
        index: Index(form.parse("index")?.unwrap_or(0)),
        items: items.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        problem: None,
    };
    api.require(Permission::Anyone).await?;
    match editor.store(&*api, form.text("action") == "delete").await {
        Ok(()) => Ok(page::see("/ui/variables")),
        Err(Refusal(status, why)) => {
            editor.problem = Some(why);
            Ok(editor.show(&*api)?.status(status))
        }
    }
}
