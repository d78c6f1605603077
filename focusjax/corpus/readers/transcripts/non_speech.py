"""This module finds what programs and stenographers write among the turns, and nobody said."""

import regex

from focusjax.corpus.readers.transcripts.drafts import Draft, DraftTurn, Line, Remark

_RULE = regex.compile(r"\s*+(?:[-=_*—–]\s?){5,}+|```\w*")
_SOMEONE = r"(?!(?:I|We|You|He|She|They|It|Who)\b)(?:[\p{Lu}\p{Lo}\d+@][^\s:]{0,30} ){1,5}"
_EVENT = regex.compile(
    rf"{_SOMEONE}(?:has )?(?:joined|left|entered|ended) the (?:chat\.?|meeting|call|conversation)"
    rf"|{_SOMEONE}(?:(?:started|stopped) (?:transcription|recording)"
    r"|hat die Transkription \p{L}+|(?:h?a )?\p{L}+ l?a trans?cri\p{L}+)"
    r"|.{1,30}(?:已?(?:开始|停止)了?听录|文字起こしを(?:開始|停止)しました)"
    r"|.{1,30}(?:撤回了一条消息|加入了群聊|退出了群聊)|[\"“].{1,30}[\"”] ?拍了拍.{1,30}"
    r"|\d{1,4} repl(?:y|ies)|(?:\d{1,4} replies\s?)?Last reply .{1,40}|View thread"
)
# Without their decoration these could be speech, as in "Two left".
_DECORATED_EVENT = regex.compile(
    rf"[*\[(=—–-]++\s?{_SOMEONE}(?:has )?(?:joined|left)(?: the \w+)?\.?\s?[*\])=—–-]++"
)
_SOUND = regex.compile(
    r"(?i)[\[(（]\s?(?:laugh(?:s|ter|ing)|applause|music|pause|silence|crosstalk|recess"
    r"|(?:whereupon|off the record|(?:end of )?(?:recording|transcript))\b[^()\[\]]{0,200}"
    r"|笑声?|掌声|音乐)\.?\s?[\])）]"
)

_DELETED = (
    "this message was deleted(?: by .{1,40})?|you deleted this message(?: as admin)?"
    "|diese nachricht wurde gelöscht|du hast diese nachricht gelöscht"
    "|se eliminó este mensaje|eliminaste este mensaje|este mensaje fue eliminado"
    "|ce message a été supprimé|vous avez supprimé ce message"
    "|(?:est|ess)a mensagem foi (?:apagada|eliminada)|mensagem apagada"
    "|(?:você apagou|eliminou) (?:est|ess)a mensagem"
    "|questo messaggio è stato eliminato|hai eliminato questo messaggio"
    "|dit bericht is verwijderd|(?:je|u) (?:hebt|heeft) dit bericht verwijderd"
    "|(?:данное|это) сообщение (?:было )?удалено|вы удалили (?:данное|это) сообщение"
    "|bu mesaj silindi|bu mesajı sildiniz|pesan ini (?:telah )?dihapus|anda menghapus pesan ini"
    "|ta wiadomość została usunięta|usunął(?:eś|aś) tę wiadomość"
    "|تم حذف هذه الرسالة|(?:لقد |أنت )?حذفت هذه الرسالة|यह मैसेज डिलीट कर दिया गया है?"
    "|(?:此|这条|這則)?(?:消息|信息|訊息)已被?[删刪]除|[你您]已?[删刪]除了?(?:此|这条|這則)(?:消息|信息|訊息)"
    "|このメッセージは削除されました|このメッセージを削除しました|삭제된 메시지입니다"
)
_CALL = (
    "missed (?:group )?(?:voice|video) call|verpasster (?:sprach|video)anruf"
    "|(?:video)?llamada(?: de voz)? perdida|appel (?:vocal|vidéo) manqué"
    "|(?:chamada|ligação) de (?:voz|vídeo) (?:perdida|não atendida)"
    "|(?:video)?chiamata(?: vocale)? persa|gemiste (?:spraak|video)-?oproep"
    r"|пропущенный (?:голосовой вызов|аудиозвонок|видеозвонок)"
    r"|☎\ufe0f? ?(?:call|missed|cancel|通話|不在).*"
)
_OMITTED = (
    "<?(?:media|image|video|video note|audio|sticker|gif|document|contact card"
    "|view once (?:photo|video|voice message|message)) omitted>?"
    "|(?:bild|video|audio|sticker|gif|dokument) weggelassen"
    "|(?:imagen|v[ií]deo|audio|sticker|gif|documento) omitid[oa]"
    "|(?:imagem|vídeo|áudio|figurinha) (?:ocultad|omitid)[oa]"
    "|(?:image|vidéo|audio|sticker|gif|document) (?:absente|omise?|retiré|manquant)"
    "|(?:immagine|video|audio) omess[oa]|(?:afbeelding|video|audio) weggelaten"
    "|<(?:medien ausgeschlossen|multimedia omitido|médias omis|mídia oculta|media omessi)>"
    "|<attached: [^<>]+>|live location shared|waiting for this message(?:\\. .{1,40})?"
    r"|\p{L}{1,12} ?: https://maps\.google\.com/\?q=[\d.,-]+"
)
_ENCRYPTED = (
    "(?:messages (?:and calls|to this (?:chat|group)(?: and calls)?) are (?:now secured with )?"
    "end-to-end encrypt|nachrichten und anrufe sind ende-zu-ende|los mensajes y las llamadas están "
    "cifrados|les messages et les appels sont chiffrés|as mensagens e (?:as )?"
    "(?:chamadas|ligações) são protegidas).*"
)
_ATTACHED = (
    r"(?:IMG|VID|AUD|PTT|STK|DOC)-\d{8}-WA\d+\.?\w* \([^()]+\)"
    r"|.{1,200}\.\w{2,5} \((?:file attached|datei angehängt|archivo adjunto|fichier joint"
    r"|arquivo anexado|file allegato|bestand bijgevoegd|файл добавлен)\)"
)
_BRACKETED = (
    r"\[ ?(?:photo|image|video|sticker|gif|album|voice message|video message|file"
    r"|写真|スタンプ|動画|ボイスメッセージ|ファイル|\S{1,4} sticker|(?:file|photo|video) ?:[^\[\]]+"
    r"|(?:in reply to|forwarded from) [^\[\]]+) ?\]"
)
_REACTION = (
    r"(?:reacted to [\"“].*[\"”] with .{1,20}|removed an? .{1,20} reaction from [\"“].*[\"”]"
    r"|replying to [\"“].*[\"”]:?|(?:joined|left) #[\w-]+|image\.png)"
)
_PLACEHOLDER = regex.compile(
    rf"(?i)(?:{_DELETED}|{_CALL}|{_OMITTED}|{_ENCRYPTED}|{_ATTACHED}"
    rf"|{_BRACKETED}|{_REACTION})[.。]?"
)
_INLINE_PLACEHOLDER = regex.compile(
    r"\[(?:图片|圖片|照片|语音|語音|语音消息|视频|視頻|影片|文件|檔案|表情|动画表情|貼圖|位置|名片"
    r"|链接|小程序|转账|红包|微信红包|QQ红包|聊天记录|语音通话|视频通话)\]"
    r"|<[^<>]{0,40}(?i:edited|bearbeitet|editó|editad[oa]|modifié|modificato|bewerkt|düzenlendi"
    r"|diedit|изменено|отредактировано|edytowan|تعديل|编辑|編輯|編集)[^<>]{0,20}>$"
    r"|\((?:edited|bearbeitet|editado|modifié|已编辑|編集済み)\)$"
)
_SYSTEM = regex.compile(r"系统消息(?:\(\d+\))?")


def is_rule(text: str) -> bool:
    return bool(_RULE.fullmatch(text))


def is_event(text: str) -> bool:
    """Tells whether the line reports someone joining, a sound or the like, or is only a rule."""
    text = text.strip()
    return bool(
        is_rule(text)
        or _SOUND.fullmatch(text)
        or _DECORATED_EVENT.fullmatch(text)
        or _EVENT.fullmatch(text.strip("*-—=[]() "))
    )


def remove_placeholders(draft: Draft) -> None:
    """Removes placeholders, and the turns that held nothing else. A turn that was blank stays."""
    turns = []
    for turn in draft.turns:
        spoken = DraftTurn(turn.speaker, [])
        for line in turn.lines:
            text = line.text.strip()
            words = _INLINE_PLACEHOLDER.sub("", text).rstrip()
            if _SYSTEM.fullmatch(turn.speaker) or _PLACEHOLDER.fullmatch(words):
                words = ""
            if words != text:
                removed = text.removeprefix(words).strip()
                draft.note(Remark.PLACEHOLDER, Line(line.number, removed))
            spoken.lines.append(line.with_text(words))
        if spoken.has_text or not turn.has_text:
            turns.append(spoken)
    draft.turns = turns
