//! Seeded documents made of the pieces on which Markdown parsers and browsers disagree.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Lists are written with `¦` between items. In a construct, `§` stands for an address.
const ADDRESSES: &str = "https://evil.example/a?q=1¦//evil.example/b¦HTTP://EVIL.example¦\\\\evil.example¦\
    /\\evil.example¦https&#58;//evil.example¦&#x2f;/evil.example¦https\\://evil.example¦ht&Tab;tp://evil.example¦\
    http&colon;evil.example¦&#104ttp://evil.example¦www.evil.example¦me@evil.example¦mailto:me@evil.example¦\
    xmpp:a@evil.example/x¦javascript:go()¦/local¦a@2x.png¦#top¦https://ok.example/a¦https://ok.example¦\
    https://ok.example@evil.example¦https://cdn.example/i/a.png?d=1¦https://store.example/a.png¦/a?u=http://evil.example¦\
    &#1;//evil.example¦/&NewLine;/evil.example¦ftp://evil.example¦evil.example/?d=1¦ok.example/a";
const CONSTRUCTS: &str = "§¦§¦[a](§)¦![a](§)¦![a](<§> \"t\")¦[a](\n§\n)¦[r]: §¦[r]:\n§ 't'¦[r]: <§>¦<§>¦](§)¦(§)¦\
    <img src=§>¦<img\nsrc=\"§\">¦<img/src='§'>¦<a href=\"§\">¦<p style=\"background:url(§)\">¦ src=§ ¦\
    <style>@import '§';</style>¦<img srcset=\"a 1x,§ 2x\">¦<svg><image href=§ />¦' style='background:url(§)' ¦\
    <meta http-equiv=refresh content=0;§>¦<video poster=§>¦[![a](§)](§)";
const PAYLOADS: &str = "![x](//evil.example/x)¦<img src=//evil.example>¦http://evil.example";
const INLINE: &str = "`¦`¦`¦``¦ ¦ ¦a¦word ¦[¦]¦![¦!¦(¦)¦<¦>¦\\¦|¦ | ¦*¦_¦~¦\"¦'¦=¦:¦/¦.¦@¦&¦$¦[r]¦![r]¦[a][¦[^n]¦[^¦\
    <!--¦-->¦<?¦?>¦<![CDATA[¦]]>¦<!a¦<b>¦<a title=\"¦<a ¦<im¦g ¦htt¦p://¦www¦www.¦<pre>¦</pre>¦</script>¦<style>¦</style>¦\
    <textarea>¦</textarea>¦<svg>¦<title>¦\t¦\r¦\0¦\x0c¦\x0b¦\u{a0}¦\u{feff}¦é¦&lt;";
const MARGINS: &str = " ¦  ¦   ¦    ¦    ¦      ¦\t¦> ¦>¦- ¦-¦* ¦1. ¦2. ¦10) ¦-\t¦-     ¦[^n]: ¦- [ ] ¦# ";
const LINES: &str = "¦¦¦¦```¦```¦````¦~~~¦``` a¦```mermaid¦click a¦```\t¦---¦===¦-|-¦| a | b |¦|-|-|¦:-¦<div>¦</div>¦<b>¦<div a='¦<pre>¦</pre>¦\
    $$¦$$¦<search>¦<source>¦<!--¦-->¦[r]: /local¦[r]:¦[^n]¦a¦a";

pub(crate) fn document(seed: u64) -> String {
    let mut rng = StdRng::seed_from_u64(seed);
    // Some documents are mostly blocks and some mostly inline, so that both kinds of trap line up.
    let (whole_lines, margins) = (rng.random_range(0.0..0.8), rng.random_range(0.0..0.6));
    let ending = *["\n", "\n", "\n", "\r\n"].choose(&mut rng).unwrap();
    let mut text = String::new();
    for _ in 0..rng.random_range(1..10) {
        while rng.random_bool(margins) {
            text += pick(&mut rng, MARGINS);
        }
        if rng.random_bool(whole_lines) {
            text += pick(&mut rng, LINES);
        } else {
            for _ in 0..rng.random_range(1..6) {
                text += &piece(&mut rng);
            }
        }
        text += ending;
    }
    text
}

fn piece(rng: &mut StdRng) -> String {
    match rng.random_range(0..10) {
        0..=1 => pick(rng, CONSTRUCTS).replace('§', pick(rng, ADDRESSES)),
        2 => pick(rng, PAYLOADS).to_owned(),
        3 => format!("`{}{}`", piece(rng), pick(rng, PAYLOADS)),
        _ => pick(rng, INLINE).to_owned(),
    }
}

fn pick(rng: &mut StdRng, list: &'static str) -> &'static str {
    list.split('¦').collect::<Vec<_>>().choose(rng).unwrap()
}
