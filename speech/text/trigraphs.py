"""Praat's way to type any character: a backslash and two others."""

# ruff: noqa: RUF001

import re
import string

# Each entry is the two characters, and then what Praat shows for them.
_TABLE = """
abɒ aeæ alα an∧ aoå apʼ asɑ atɐ ayɒ a"ä a'á a;ą a^â a_ª a`à a~ã bcʙ beβ bfβ bs\\ bu• b^ɓ ccɕ cfχ ciχ
cl♣ cn\u031a co© ctɔ cu¤ cv\u031c cE\u05b5 c'ć c,ç c/¢ c<č c=⊂ dd∂ deδ dg° dhð di♦ dq\u05bc d-đ d.ɖ
d<ď d^ɗ efɛ epε eq⇔ erɜ etη eu€ e"ë e'é e-ɘ e;ę e<ě e=∈ e^ê e`è fdƒ ffɸ fhɾ fiφ f2ϕ f5❀ f.ɽ gaγ gcɢ
gfɣ gsɡ g<ǧ g^ɠ hcʜ he♥ hjɧ hr˞ hsʊ htɥ hI\u05b4 hO\u05b9 h-ħ h^ɦ icɪ idɿ in∫ ioι irʅ i"ï i'í i-ɨ
i^î i`ì jcʝ j-ɟ j^ʄ kaκ kbɞ laλ lcʟ li\u0361 lzɮ l-ɬ l.ɭ l/ł l~ɫ mjɱ mlɰ mtɯ muμ ncɴ ngŋ ni∩ njɲ no¬
nuν nv\u032f n'ń n.ɳ n<ň n~ñ oc∝ oeœ omω onο oo∞ or∨ ox⊗ o2ϖ o"ö o'ó o+⊕ o-ɵ o/ø o:ő o^ô o_º o`ò o~õ
pf☞ piπ psψ pA\u05b7 qA\u05b8 qU\u05bb rcʀ re® rhɤ riʁ rlɺ roρ rtɹ r.ɻ r<ř shʃ siσ sp♠ srɚ ssß su∑
swə sE\u05b6 sU\ufb35 s2ς s'ś s.ʂ s<š taτ teθ tfθ thþ tm™ tsʦ tSʧ t2ϑ t.ʈ t<ť un_ uoů upυ uu∪ u"ü
u'ú u-ʉ u:ű u^û u`ù vsʋ vtʌ vO\ufb4b v^\u030c wtʍ xiξ xx× x^\u033d ycʏ ytʎ y"ÿ y'ý zcʑ zeζ zhʒ z!ż
z'ź z.ʐ z<ž AeÆ AlΑ AoÅ At∀ A"Ä A'Á A;Ą A^Â A`À A~Ã BeΒ B+\u05d1 CiΧ C%\u05e5 C'Ć C+\u05e6 C,Ç C<Č
DeΔ Dv\u033b D+\u05d3 D-Đ D<Ď EpΕ Er∃ EtΗ E"Ë E'É E;Ę E<Ě E^Ê E`È FiΦ FIﬁ FLﬂ GaΓ G+\u05d2 G<Ǧ G^ʛ
H+\u05d4 IoΙ I"Ï I'Í I^Î I`Ì J+\u05d9 KaΚ K%\u05da K+\u05db LaΛ Lp£ L+\u05dc L/Ł MuΜ M%\u05dd
M+\u05de NuΝ Nv\u032a N%\u05df N'Ń N+\u05e0 N<Ň N^\u0306 N~Ñ Oeɶ OmΩ OnΟ O"Ö O'Ó O.ʘ O/Ø O:Ő O^Ô O`Ò
O|∅ O~Õ PiΠ PsΨ P%\u05e3 P+\u05e4 Q+\u05e7 RoΡ R+\u05e8 R<Ř SiΣ SS§ S'Ś S+\u05e1 S<Š TaΤ TeΘ ThÞ Tt⊥
Tv\u031e TM™ T(\u0318 T)\u0319 T+\u05ea T<Ť T^\u031d UoŮ UpΥ Uv\u033a U"Ü U'Ú U:Ű U^Û U`Ù Vr√
V+\u05d5 W+\u05e9 XiΞ X+\u05d7 Y"Ÿ Y'Ý Y+\u05d8 Y=¥ ZeΖ Z!Ż Z'Ź Z+\u05d6 Z<Ž 0v\u0325 0^\u030a
3v\u0339 9eʕ 9+\u05e2 9-ʢ !d¡ "l“ "p″ "r” 'a' 'p′ '1ˈ '2ˌ '^\u0301 +v\u031f +-± -h\u00ad -m−
-v\u0320 --– ->→ -^\u0304 .c· .fˑ .3∴ ..⋯ /d∕ :fː :v\u0324 :-÷ :^\u0308 <-← <<« <=⇐ <>↔ <_≤ =3≡ =/≠
=>⇒ =~≅ >>» >_≥ ?d¿ ?gʔ ?+\u05d0 ?-ʡ [f[ ]f] ^fᶠ ^gˠ ^hʰ ^jʲ ^lˡ ^mᵐ ^nⁿ ^sˢ ^wʷ ^xˣ ^yʸ ^Gᶭ ^Hʱ ^Mᵚ
^Nᵑ ^Yᶣ ^9ˁ ^#⇑ ^?ˀ ^^\u0302 ^|↑ _u‿ _#⇓ _|↓ `^\u0300 |f| |v\u0329 |1ǀ |2ǁ |-ǂ ||¶ ~v\u0330 ~<\u0334
~^\u0303 ~~≈
"""
_SIGNS = (string.ascii_letters + string.digits + string.punctuation).replace("\\", "")
_CHARACTERS = {f"{sign} ": sign for sign in _SIGNS} | {"' ": "’", "` ": "‘"}
_CHARACTERS |= {entry[:2]: entry[2:] for entry in _TABLE.split()}


def without_trigraphs(text: str) -> str:
    """Any other backslash stays, as in X-SAMPA."""
    return re.sub(r"\\([^\\]{2})", lambda found: _CHARACTERS.get(found[1], found[0]), text)
