"""This module finds Chinese names of people and places, by jieba's tags and common surnames."""

from collections.abc import Iterator, Set

import regex

_HAN = regex.compile(r"\p{Han}+")
SURNAME = regex.compile(
    "欧阳|司马|上官|诸葛|东方|皇甫|慕容|司徒|令狐|夏侯|[王李张刘陈杨黄赵吴周徐孙马朱胡郭何高林罗郑梁谢宋唐许韩冯"
    "邓曹彭曾肖田董袁潘于蒋蔡余杜叶程苏魏吕丁任沈姚卢姜崔钟谭陆汪范金石廖贾夏韦付傅方白邹孟熊秦邱江尹薛闫段雷侯"
    "龙史陶黎贺顾毛郝龚邵万钱严覃武戴莫孔向汤温康施文牛樊葛邢安齐易乔伍庞颜倪庄聂章鲁岳翟殷詹申耿关兰焦俞左柳甘"
    "祝包宁尚符舒阮柯纪梅童凌毕单季裴霍涂成苗谷盛曲翁冉骆蓝路游辛靳管柴蒙鲍华喻祁蒲房滕屈饶解牟艾尤阳穆农卓古吉"
    "缪简项连芦麦褚娄窦戚岑景党宫费卜冷晏席卫米柏宗瞿桂佟臧闵邬卞姬仇栾隋商刁沙荣巫寇桑郎甄丛仲虞敖巩佘池楚萧]"
)
_CHINESE_TITLE = regex.compile("先生|女士|小姐|医生|大夫|老师|经理|主任|师傅|律师|法官|教授|阿姨")
_TAGS_OF_NAMES = "nr", "nrfg", "nrt", "g", "ng", "x"
_NOT_IN_A_NAME = regex.compile("[您你我他她的了吗呢吧啊是不有没在给和就都很也要去]")


def chinese_words(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields each word's offset, text and part of speech, by jieba's tags."""
    for run in _HAN.finditer(text):
        import rjieba

        offset = run.start()
        for word, tag in rjieba.tag(run.group()):
            yield offset, word, tag
            offset += len(word)


def find_chinese_names(text: str, ordinary: Set[str]) -> Iterator[tuple[int, int]]:
    """Yields the names' spans. The tagger takes many terms for names, which `ordinary` corrects."""
    words = list(chinese_words(text))
    for number, (start, word, tag) in enumerate(words):
        end = start + len(word)
        surname = SURNAME.match(word)
        if surname and _CHINESE_TITLE.match(text, start + surname.end()):
            yield start, start + surname.end()
            continue
        if tag == "ns" and len(word) > 1 and ordinary and word not in ordinary:
            yield start, end
        if not surname or _NOT_IN_A_NAME.search(word):
            continue
        # The tagger often leaves the last characters of a rare name apart.
        for offset, following, next_tag in words[number + 1 : number + 3]:
            is_rare = ordinary and following not in ordinary
            is_part = next_tag in _TAGS_OF_NAMES or (is_rare and next_tag[0] in "na")
            fits = offset == end and offset + len(following) - start <= surname.end() + 2
            if is_part and fits and not _NOT_IN_A_NAME.search(following):
                end += len(following)
        name = text[start:end]
        is_tagged = tag.startswith("nr") and (ordinary or len(name) > 2)
        if len(name) > 1 and (is_tagged or name != word) and name not in ordinary:
            yield start, end
