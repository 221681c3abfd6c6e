//! Sprig's functions, as `sprig_*`. As on Nomad, those that read the clock, the environment or the
//! network, and those for random strings, are left out.

mod certificates;
mod collections;
mod crypto;
mod numbers;
mod paths;
mod strings;
mod time;
mod values;
mod versions;
mod words;

use super::Entry;

pub(super) const FUNCTIONS: [&[Entry]; 10] = [
    certificates::FUNCTIONS,
    collections::FUNCTIONS,
    crypto::FUNCTIONS,
    numbers::FUNCTIONS,
    paths::FUNCTIONS,
    strings::FUNCTIONS,
    time::FUNCTIONS,
    values::FUNCTIONS,
    versions::FUNCTIONS,
    words::FUNCTIONS,
];

pub(super) const METHODS: &[Entry] = versions::METHODS;

/// Each with the function that it is another name for.
pub(super) const ALIASES: &[(&str, &str)] = &[
    ("sprig_b64enc", "base64Encode"),
    ("sprig_biggest", "sprig_max"),
    ("sprig_lower", "toLower"),
    ("sprig_merge", "sprig_mustMerge"),
    ("sprig_mergeOverwrite", "sprig_mustMergeOverwrite"),
    ("sprig_mustAppend", "sprig_append"),
    ("sprig_mustChunk", "sprig_chunk"),
    ("sprig_mustCompact", "sprig_compact"),
    ("sprig_mustDeepCopy", "sprig_deepCopy"),
    ("sprig_mustFirst", "sprig_first"),
    ("sprig_mustHas", "sprig_has"),
    ("sprig_mustInitial", "sprig_initial"),
    ("sprig_mustLast", "sprig_last"),
    ("sprig_mustPrepend", "sprig_prepend"),
    ("sprig_mustPush", "sprig_append"),
    ("sprig_mustRegexFind", "sprig_regexFind"),
    ("sprig_mustRegexFindAll", "sprig_regexFindAll"),
    ("sprig_mustRegexMatch", "regexMatch"),
    ("sprig_mustRegexReplaceAll", "sprig_regexReplaceAll"),
    ("sprig_mustRegexReplaceAllLiteral", "sprig_regexReplaceAllLiteral"),
    ("sprig_mustRegexSplit", "sprig_regexSplit"),
    ("sprig_mustRest", "sprig_rest"),
    ("sprig_mustReverse", "sprig_reverse"),
    ("sprig_mustSlice", "sprig_slice"),
    ("sprig_mustToJson", "toJSON"),
    ("sprig_mustToPrettyJson", "toJSONPretty"),
    ("sprig_mustToRawJson", "toUnescapedJSON"),
    ("sprig_mustUniq", "sprig_uniq"),
    ("sprig_mustWithout", "sprig_without"),
    ("sprig_must_date_modify", "sprig_mustDateModify"),
    ("sprig_osBase", "sprig_base"),
    ("sprig_osClean", "sprig_clean"),
    ("sprig_osDir", "sprig_dir"),
    ("sprig_osExt", "sprig_ext"),
    ("sprig_osIsAbs", "sprig_isAbs"),
    ("sprig_push", "sprig_append"),
    ("sprig_replace", "replaceAll"),
    ("sprig_sha256sum", "sha256Hex"),
    ("sprig_toJson", "toJSON"),
    ("sprig_toPrettyJson", "toJSONPretty"),
    ("sprig_toRawJson", "toUnescapedJSON"),
    ("sprig_trim", "trimSpace"),
    ("sprig_trimAll", "trim"),
    ("sprig_trimPrefix", "trimPrefix"),
    ("sprig_trimSuffix", "trimSuffix"),
    ("sprig_trimall", "trim"),
    ("sprig_tuple", "sprig_list"),
    ("sprig_upper", "toUpper"),
];
