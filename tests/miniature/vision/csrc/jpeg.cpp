// Grey images only.
#include <stdio.h>
#include <jpeglib.h>

extern "C" unsigned long encode(unsigned char* pixels, int height, int width, unsigned char* out, unsigned long room) {
  jpeg_compress_struct job;
  jpeg_error_mgr errors;
  job.err = jpeg_std_error(&errors);
  jpeg_create_compress(&job);
  jpeg_mem_dest(&job, &out, &room);
  job.image_height = height;
  job.image_width = width;
  job.input_components = 1;
  job.in_color_space = JCS_GRAYSCALE;
  jpeg_set_defaults(&job);
  jpeg_start_compress(&job, TRUE);
  for (JSAMPROW row = pixels; job.next_scanline < job.image_height; row += width) jpeg_write_scanlines(&job, &row, 1);
  jpeg_finish_compress(&job);
  jpeg_destroy_compress(&job);
  return room;
}

extern "C" int decode(unsigned char* bytes, int size, unsigned char* pixels, int* width) {
  jpeg_decompress_struct job;
  jpeg_error_mgr errors;
  job.err = jpeg_std_error(&errors);
  jpeg_create_decompress(&job);
  jpeg_mem_src(&job, bytes, size);
  jpeg_read_header(&job, TRUE);
  jpeg_start_decompress(&job);
  int height = job.output_height;
  *width = job.output_width;
  for (JSAMPROW row = pixels; job.output_scanline < job.output_height; row += *width) jpeg_read_scanlines(&job, &row, 1);
  jpeg_destroy_decompress(&job);
  return height;
}
