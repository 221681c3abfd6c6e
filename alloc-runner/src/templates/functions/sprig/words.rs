//! Sprig's functions that change the case of words.

use crate::templates::functions::{Call, Entry, Outcome};
use crate::templates::go::strings::{lower, upper};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_title", 1..=1, |call| {
        let is_between = |letter: char| {
            letter.is_whitespace()
                || letter.is_ascii() && !letter.is_alphanumeric() && letter != '_'
        };
        change(call, |before, letter| Some(if is_between(before) { upper(letter) } else { letter }))
    }),
    ("sprig_untitle", 1..=1, |call| {
        change(call, |before, letter| {
            Some(if before.is_whitespace() { lower(letter) } else { letter })
        })
    }),
    ("sprig_initials", 1..=1, |call| {
        change(call, |before, letter| {
            (before.is_whitespace() && !letter.is_whitespace()).then_some(letter)
        })
    }),
    ("sprig_swapcase", 1..=1, |call| {
        change(call, |_, letter| {
            Some(if letter.is_uppercase() { lower(letter) } else { upper(letter) })
        })
    }),
    ("sprig_snakecase", 1..=1, |call| Ok(connected(call.text(0)?, '_').into())),
    ("sprig_kebabcase", 1..=1, |call| Ok(connected(call.text(0)?, '-').into())),
    ("sprig_camelcase", 1..=1, |call| Ok(camel_case(call.text(0)?).into())),
];

/// Gives `each` the letter before, which at first is a space, and the letter.
fn change(call: &Call<'_>, each: impl Fn(char, char) -> Option<char>) -> Outcome {
    let letters = call.text(0)?.chars();
    let pairs = [' '].into_iter().chain(letters.clone()).zip(letters);
    Ok(String::from_iter(pairs.filter_map(|(before, letter)| each(before, letter))).into())
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Connector,
    Upper,
    Lower,
    Digit,
    Other,
}

fn class(letter: char) -> Class {
    match letter {
        _ if letter.is_whitespace() || matches!(letter, '-' | '_') => Class::Connector,
        _ if letter.is_uppercase() => Class::Upper,
        _ if letter.is_alphabetic() => Class::Lower,
        _ if letter.is_numeric() => Class::Digit,
        _ => Class::Other,
    }
}

/// `HTTPServer` is two words. Digits end a word, as in `Bld4Floor`, unless small letters follow,
/// as in `http2xx`.
fn connected(text: &str, connector: char) -> String {
    use Class::{Connector, Digit, Lower, Other, Upper};
    let mut out = String::new();
    let mut before = Connector;
    let mut began_with_digit = false;
    for (at, letter) in text.char_indices() {
        let mut later = text[at..].chars().skip(1).map(class);
        let own = class(letter);
        let begins_word = match (before, own) {
            (Lower | Digit, Upper) => true,
            (Upper, Upper) => later.next() == Some(Lower),
            (Upper | Lower, Digit) => {
                !began_with_digit && later.find(|it| *it != Digit) == Some(Lower)
            }
            _ => false,
        };
        if begins_word || matches!(before, Connector | Other) {
            began_with_digit = own == Digit;
        }
        out.extend(begins_word.then_some(connector));
        out.push(if own == Connector { connector } else { lower(letter) });
        before = own;
    }
    out
}

/// A word loses the one connector before it, and of the capitals that it begins with all but one.
fn camel_case(text: &str) -> String {
    let mut out = String::new();
    let mut before = Class::Connector;
    let mut is_in_capitals = false;
    let mut has_begun = false;
    for letter in text.chars() {
        let own = class(letter);
        if before == Class::Connector && own != Class::Connector {
            if std::mem::replace(&mut has_begun, true) {
                out.pop();
            }
            is_in_capitals = own == Class::Upper;
            out.push(upper(letter));
        } else {
            is_in_capitals &= own == Class::Upper;
            out.push(if is_in_capitals { lower(letter) } else { letter });
        }
        before = own;
    }
    out
}
