//! Splits PTX into tokens.

/// The words, numbers, strings and punctuation of PTX, without its comments.
#[derive(Clone)]
pub(super) struct Tokens<'a> {
    pub rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub fn peek(&self) -> Option<&'a str> {
        self.clone().next()
    }

    /// Takes the next token if it is `wanted`.
    pub fn eat(&mut self, wanted: &str) -> bool {
        self.peek() == Some(wanted) && self.next().is_some()
    }

    pub fn number(&mut self) -> Option<u64> {
        let number = parse_number(self.peek()?)?;
        self.next();
        Some(number)
    }

    /// Moves past the brace that closes an open one, and returns what lies before it.
    pub fn block(&mut self) -> Option<&'a str> {
        let whole = self.rest;
        let mut depth = 1;
        while depth > 0 {
            self.rest = self.rest.get(memchr::memchr3(b'{', b'}', b'/', self.rest.as_bytes())?..)?;
            self.skip_comments();
            let Some(rest) = self.rest.strip_prefix(['{', '}', '/']) else { continue };
            depth += i64::from(self.rest.starts_with('{')) - i64::from(self.rest.starts_with('}'));
            self.rest = rest;
        }
        whole.get(..whole.len() - self.rest.len() - 1)
    }

    fn skip_comments(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\0');
            let after = match (self.rest.strip_prefix("//"), self.rest.strip_prefix("/*")) {
                (Some(comment), _) => comment.split_once(['\n', '\r']),
                (_, Some(comment)) => comment.split_once("*/"),
                _ => return,
            };
            self.rest = after.map_or("", |(_, after)| after);
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.skip_comments();
        let first = self.rest.chars().next()?;
        let after = self.rest.get(first.len_utf8()..)?;
        let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%');
        let more = match first {
            '"' => after.find('"').map(|end| end + 1),
            '0'..='9' => after.find(|c| !in_word(c) && c != '.'),
            _ if first == '.' || in_word(first) => after.find(|c| !in_word(c)),
            _ => Some(0),
        };
        let (token, rest) = self.rest.split_at(first.len_utf8() + more.unwrap_or(after.len()));
        self.rest = rest;
        Some(token)
    }
}

pub(super) fn parse_number(token: &str) -> Option<u64> {
    match token.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => token.parse().ok(),
    }
}
