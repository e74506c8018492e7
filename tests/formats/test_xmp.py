"""Face regions in XMP sidecars, as ExifTool reads them."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from persid import PersidError
from persid.formats.xmp import NamedFace, write_face_regions

NAME = 'Zoë <b>"O\'Neil" & 李'
NAMESPACES = (
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
    'xmlns:m="http://www.metadataworkinggroup.com/schemas/regions/" '
    'xmlns:stArea="http://ns.adobe.com/xmp/sType/Area#"'
)
AREA = '<m:Area stArea:x="{}" stArea:y="0.5" stArea:w="0.2" stArea:h="0.4"/>'
SIDECAR = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- a comment -->
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" {NAMESPACES} xmp:Rating="4" xmp:Label="two&#xA;lines">
   <dc:subject><rdf:Bag><rdf:li>holiday</rdf:li></rdf:Bag></dc:subject>
   <m:Regions rdf:parseType="Resource"><m:RegionList><rdf:Bag>
    <rdf:li><rdf:Description m:Name="Eve" m:Type="Face">
     {AREA.format(0.2)}</rdf:Description></rdf:li>
    <rdf:li><rdf:Description m:Type="Face">{AREA.format(0.5)}</rdf:Description></rdf:li>
    <rdf:li rdf:parseType="Resource"><m:Type>Focus</m:Type>{AREA.format(0.8)}</rdf:li>
   </rdf:Bag></m:RegionList></m:Regions>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""


@pytest.fixture
def read_tags():
    if not shutil.which("exiftool"):
        pytest.skip("ExifTool is not installed")

    def run_exiftool(*paths):
        command = ["exiftool", "-json", "-struct", "-n", "-XMP:all", "-Warning", *paths]
        files = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        assert not any("Warning" in tags for tags in files)
        return files

    return run_exiftool


@pytest.fixture
def photo_path(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


def list_regions(tags):
    return [(region["Type"], region.get("Name")) for region in tags["RegionInfo"]["RegionList"]]


def test_regions_are_in_stored_coordinates_for_every_orientation(tmp_path, read_tags):
    pixels = np.zeros((100, 200), np.uint8)
    pixels[10:40, 120:160] = 255
    sidecars = []
    for orientation in range(1, 9):
        exif, path = Image.Exif(), tmp_path / f"{orientation}.png"
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(pixels).save(path, exif=exif)
        left, top, right, bottom = ImageOps.exif_transpose(Image.open(path)).getbbox()
        face = NamedFace(NAME, (left, top, right - left, bottom - top))
        sidecars.append(write_face_regions(path, [face]))
    assert sidecars[0].name == "1.png.xmp" and sidecars[0].stat().st_mode & 0o077 == 0
    for tags in read_tags(*sidecars):
        assert tags["RegionInfo"]["AppliedToDimensions"] == {"W": 200, "H": 100, "Unit": "pixel"}
        [region] = tags["RegionInfo"]["RegionList"]
        assert (region["Name"], region["Type"]) == (NAME, "Face")
        assert region["Area"] == {"X": 0.7, "Y": 0.25, "W": 0.2, "H": 0.3, "Unit": "normalized"}


@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.xmp"])
def test_existing_sidecar_keeps_its_content_and_permissions(photo_path, read_tags, name):
    sidecar = photo_path.with_name(name)
    sidecar.write_text(SIDECAR, encoding="utf-8")
    sidecar.chmod(0o664)
    faces = [
        NamedFace(name, (left, 30, 40, 40)) for name, left in (("Ann", 20), ("Bo", 80), ("Cy", 140))
    ]
    assert write_face_regions(photo_path, faces) == sidecar
    [tags] = read_tags(sidecar)
    assert (tags["Rating"], tags["Label"], tags["Subject"]) == (4, "two\nlines", ["holiday"])
    assert list_regions(tags) == [("Face", "Eve"), ("Face", "Bo"), ("Focus", None), ("Face", "Cy")]
    assert "<!-- a comment -->" in sidecar.read_text() and sidecar.stat().st_mode & 0o777 == 0o664
    inode = sidecar.stat().st_ino
    write_face_regions(photo_path, faces)
    assert sidecar.stat().st_ino == inode


def test_only_a_name_that_persid_wrote_is_replaced(photo_path, read_tags):
    box = 20, 30, 40, 40
    for name in ("Ann", "Anne"):
        sidecar = write_face_regions(photo_path, [NamedFace(name, box)])
    assert list_regions(*read_tags(sidecar)) == [("Face", "Anne")]
    sidecar.write_text(sidecar.read_text().replace(">Anne<", ">Corrected<"))
    write_face_regions(photo_path, [NamedFace("Anne", box)])
    assert list_regions(*read_tags(sidecar)) == [("Face", "Corrected")]


def test_sidecar_that_two_photos_could_share_is_not_used(photo_path):
    photo_path.with_suffix(".xmp").write_text(SIDECAR, encoding="utf-8")
    shutil.copy(photo_path, photo_path.with_suffix(".jpeg"))
    assert write_face_regions(photo_path, [NamedFace("Ann", (0, 0, 9, 9))]).name == "a.jpg.xmp"


@pytest.mark.parametrize("text", ["<a>", "<html/>", f"<!DOCTYPE x []>{SIDECAR}"])
def test_invalid_sidecar_is_reported_and_left_unchanged(photo_path, text):
    sidecar = photo_path.with_name("a.jpg.xmp")
    sidecar.write_text(text, encoding="utf-8")
    with pytest.raises(PersidError, match="not a valid XMP sidecar"):
        write_face_regions(photo_path, [NamedFace("Ann", (0, 0, 9, 9))])
    assert sidecar.read_text(encoding="utf-8") == text
