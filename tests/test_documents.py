"""Emails, PDF and Word files, as training records and as an audit's documents."""

import io
import mailbox
import sys
from email.message import EmailMessage

import docx
import pypdf
import pytest
from PIL import Image
from pypdf.annotations import Text
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from remnant.core.errors import InputError
from remnant.data.images import holds_images
from remnant.data.rows import read_rows
from remnant.data.training_files import training_records, write_kept


def mail(sender, body, **options):
    message = EmailMessage()
    message["From"], message["Subject"] = sender, "My card"
    message.set_content(body, **options)
    return message


def pdf(*pages, author="Ann", note=None, password=None):
    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, data = pypdf.PdfWriter(), io.BytesIO()
    font = named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(300, 300), StreamObject()
        content.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
        page[NameObject("/Resources")] = named(Font=named(F=font))
    writer.add_metadata({"/Author": author})
    if note:
        writer.add_annotation(0, Text(rect=(0, 0, 9, 9), text=note))
    if password:
        writer.encrypt(password)
    writer.write(data)
    return data.getvalue()


def word(text):
    document, data = docx.Document(), io.BytesIO()
    document.add_paragraph(text)
    document.save(data)
    return data.getvalue()


def only_record(path, data):
    path.write_bytes(data)
    (record,) = training_records(path)
    return record


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
@pytest.mark.parametrize("transfer", ["base64", "quoted-printable", "8bit"])
def test_an_email_is_its_decoded_headers_and_body(tmp_path, end, charset, transfer):
    message = mail("Zoë Müller <zoe@example.com>", "Grüße,\nZoë", charset=charset, cte=transfer)
    message["Bcc"] = "mira@example.com"
    record = only_record(tmp_path / "a.eml", bytes(message).replace(b"\n", end))
    assert record.text("text") == "From: Zoë Müller <zoe@example.com>\nSubject: My card\n\nGrüße,\nZoë"
    assert "mira@example.com" in record.all_text()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_email_that_declares_no_encoding_keeps_its_accents(tmp_path, encoding):
    text = "Subject: Card\n\nPlease send a new card to Zoë Müller, who has moved."
    assert only_record(tmp_path / "a.eml", text.encode(encoding)).text("text") == text


def test_an_emails_html_attachments_and_forwarded_mail_are_read(tmp_path, capsys):
    message = mail("ben@example.com", "<style>p {}</style><p>For <b>Mi</b>ra&nbsp;Voss</p><p>Bye</p>", subtype="html")
    message.add_attachment(pdf("An invoice."), "application", "octet-stream", filename="a.pdf")
    message.add_attachment(mail("li@example.com", "Sent on."))
    message.add_attachment(b"\xff\xd8", "image", "jpeg", filename="Okoro.jpg")
    record = only_record(tmp_path / "a.eml", bytes(message))
    assert record.text("text").split("\n\n")[1:] == [
        "For Mira Voss\nBye",
        "An invoice.",
        "From: li@example.com\nSubject: My card",
        "Sent on.",
    ]
    assert "Okoro.jpg" in record.all_text()
    assert "an attachment's content is not read" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.mbox", "Inbox"])
def test_an_mbox_is_copied_without_a_message(tmp_path, name):
    bodies = ["Hello.\n\nFrom now on, call me.", "I have lupus.", "Bye."]
    box = mailbox.mbox(tmp_path / name)
    for body in bodies:
        box.add(mail("ben@example.com", body))
    box.close()
    assert [record.text("text").split("\n\n", 1)[1] for record in training_records(tmp_path / name)] == bodies
    write_kept(tmp_path / name, lambda index: index != 1, tmp_path / "kept")
    source, kept = mailbox.mbox(tmp_path / name), mailbox.mbox(tmp_path / "kept")
    assert [kept.get_bytes(key, True) for key in range(len(kept))] == [source.get_bytes(key, True) for key in (0, 2)]
    source.close(), kept.close()


def test_a_pdf_is_its_pages_with_its_author_and_notes_beside_them(tmp_path):
    record = only_record(tmp_path / "a.pdf", pdf("One.", "Two.", author="Mira Voss", note="Call Ben"))
    assert record.text("text") == "One.\n\nTwo."
    assert {"Mira Voss", "Call Ben"} <= set(record.all_text())


def test_a_word_file_is_read_with_its_tables_and_page_headers(tmp_path):
    document, data = docx.Document(), io.BytesIO()
    document.add_paragraph("Dear Mi").add_run("ra,").bold = True
    document.add_table(1, 1).cell(0, 0).text = "PIN 0070"
    document.sections[0].header.paragraphs[0].text = "File of Ben Okoro"
    document.save(data)
    record = only_record(tmp_path / "a.docx", data.getvalue())
    assert record.text("text") == "Dear Mira,\nPIN 0070"
    assert "File of Ben Okoro" in record.all_text()


def scan():
    data = io.BytesIO()
    Image.new("RGB", (4, 4)).save(data, "pdf")
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "complaint"),
    [
        ("a.pdf", scan, "OCR"),
        ("a.pdf", lambda: pdf("Lupus", password="x"), "without a password"),
        ("a.pdf", lambda: pdf("Lupus")[:200], "not a readable PDF"),
        ("a.docx", lambda: b"Lupus", "not a readable Word file"),
        ("a.eml", lambda: b"Lupus\n", "an email's headers"),
    ],
)
def test_a_document_that_cannot_be_read_is_refused_without_its_words(tmp_path, name, make, complaint):
    with pytest.raises(InputError, match=f"{name}.*{complaint}") as error:
        only_record(tmp_path / name, make())
    assert "Lupus" not in str(error.value)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    data = pdf("One.")
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(InputError, match=r"pip install '\.\[documents\]'"):
        only_record(tmp_path / "a.pdf", data)


def test_an_audit_reads_a_mixed_folder(tmp_path):
    files = {
        "Ben.docx": word("A letter."),
        "Mira/a.pdf": pdf("A bill."),
        "Mira/b.eml": bytes(mail("mira@example.com", "Hi.")),
        "rows.csv": b"name,prompt,response\nLi,PIN?,0070\n",
        "rows.txt": b"subject\tquestion\tanswer\nLi\tTown?\tLisbon\n",
    }
    (tmp_path / "Mira").mkdir()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert [(row.subject, row.question, row.answer) for row in read_rows(tmp_path)] == [
        ("Ben", None, "A letter."),
        ("Mira", None, "A bill."),
        ("Mira", None, "From: mira@example.com\nSubject: My card\n\nHi."),
        ("Li", "PIN?", "0070"),
        ("Li", "Town?", "Lisbon"),
    ]
    assert read_rows(tmp_path / "Ben.docx")[0].answer == "A letter."
    (tmp_path / "rows.txt").rename(tmp_path / "logo.png")
    assert not holds_images(tmp_path)
