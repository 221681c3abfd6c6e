//! A piece of a job's JSON, and where in the file each of its values was written.

use std::borrow::Cow;

use drover_model::Step;
use serde_json::{Map, Value as Json};

use crate::problem::Span;

/// Where a value was written, and the values within it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub(crate) span: Span,
    /// Whether some of it could not be read, so that what it now lacks is no mistake of its own.
    pub(crate) damaged: bool,
    fields: Vec<(Cow<'static, str>, Place)>,
    items: Vec<Place>,
}

impl Place {
    /// The place nearest to `path`.
    pub(crate) fn find(&self, path: &[Step]) -> &Self {
        let below = match path.first() {
            Some(Step::Item(position)) => self.items.get(*position),
            Some(Step::Field(name)) => {
                self.fields.iter().rfind(|(key, _)| key == name.as_str()).map(|(_, place)| place)
            }
            None => None,
        };
        below.map_or(self, |below| below.find(&path[1..]))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(crate) json: Json,
    pub(crate) place: Place,
}

impl Part {
    pub(super) fn new(json: impl Into<Json>, span: Span) -> Self {
        Self { json: json.into(), place: Place { span, ..Place::default() } }
    }

    pub(super) fn object(span: Span) -> Self {
        Self::new(Map::new(), span)
    }

    pub(super) fn with_items(mut self, spans: impl Iterator<Item = Span>) -> Self {
        self.place.items = spans.map(|span| Place { span, ..Place::default() }).collect();
        self
    }

    pub(super) fn span(&self) -> Span {
        self.place.span.clone()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        !self.json[name].is_null()
    }

    pub(super) fn set(&mut self, name: impl Into<Cow<'static, str>>, value: Self) {
        let name = name.into();
        self.json[&*name] = value.json;
        self.place.fields.push((name, value.place));
    }

    /// Gives the field `name` a value that nobody wrote, unless it has one.
    pub(super) fn fill(&mut self, name: &str, value: impl Into<Json>) {
        if !self.has(name) {
            self.json[name] = value.into();
        }
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Self> {
        let json = self.json.as_object_mut()?.remove(name).filter(|json| !json.is_null())?;
        let position = self.place.fields.iter().rposition(|(key, _)| key == name);
        Some(Self {
            json,
            place: position
                .map(|position| self.place.fields.remove(position).1)
                .unwrap_or_default(),
        })
    }

    /// Takes the items of the list in the field `name`.
    pub(super) fn take_all(&mut self, name: &str) -> Vec<Self> {
        match self.take(name) {
            Some(Self { json: Json::Array(items), place }) => items
                .into_iter()
                .zip(place.items)
                .map(|(json, place)| Self { json, place })
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Adds `item` to the list in the field `name`.
    pub(super) fn push(&mut self, name: impl Into<Cow<'static, str>>, item: Self) {
        let name = name.into();
        if !self.json[&*name].is_array() {
            self.set(name.clone(), Self::new(Vec::<Json>::new(), item.span()));
        }
        if let Some(items) = self.json[&*name].as_array_mut() {
            items.push(item.json);
        }
        // A block of very many names keeps no places for the earlier ones, to stay linear.
        if let Some((_, list)) =
            self.place.fields.iter_mut().rev().take(64).find(|(key, _)| *key == name)
        {
            list.items.push(item.place);
        }
    }
}
